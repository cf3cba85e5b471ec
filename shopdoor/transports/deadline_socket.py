"""A TCP connection whose deadline covers a whole wait. A socket's own timeout restarts with every byte."""

import functools
import socket
import ssl
import time

from shopdoor.transports.contract import Reason, Unavailable


@functools.cache
def _verifying_context() -> ssl.SSLContext:
    return ssl.create_default_context()


class DeadlineSocket:
    def __init__(self, host: str, port: int, timeout: float) -> None:
        self._host = host
        try:
            self._socket = socket.create_connection((host, port), timeout)
        except (socket.gaierror, UnicodeError):
            raise Unavailable(Reason.DNS) from None
        except ConnectionRefusedError:
            raise Unavailable(Reason.REFUSED) from None
        except OSError:
            raise Unavailable(Reason.BLOCKED) from None
        # The end-of-message mark is written on its own, and Nagle's algorithm would hold it back.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.allow(timeout)

    def allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def _timed(self) -> socket.socket:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
        return self._socket

    def start_tls(self) -> None:
        try:
            self._socket = _verifying_context().wrap_socket(self._timed(), server_hostname=self._host)
        except ssl.SSLCertVerificationError:
            raise Unavailable(Reason.CERTIFICATE) from None
        except OSError:
            raise Unavailable(Reason.TLS) from None

    def send(self, data: bytes) -> None:
        self._timed().sendall(data)

    def receive(self, most: int = 4096) -> bytes:
        return self._timed().recv(most)

    def is_quiet(self) -> bool:
        """False if the other side has hung up or spoken out of turn; the connection is then of no more use."""
        try:
            self._socket.setblocking(False)
            self._socket.recv(1)
        except (BlockingIOError, ssl.SSLWantReadError):
            return True
        except OSError:
            pass
        return False

    def close(self) -> None:
        self._socket.close()


def why_unanswered(error: Exception) -> Reason:
    if isinstance(error, TimeoutError):
        return Reason.TIMEOUT
    return Reason.DROPPED if isinstance(error, OSError) else Reason.GARBLED
