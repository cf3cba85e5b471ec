"""What the HTTPS providers share. Connecting comes first and apart, because a failure there proves "not sent"."""

import http.client
import io
import re
from abc import abstractmethod
from collections.abc import Callable
from email.headerregistry import Address
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from shopdoor.clock import HOUR, SECOND
from shopdoor.settings import Settings
from shopdoor.transports.contract import Mail, Reason, Result, Session, Transport
from shopdoor.transports.deadline_socket import DeadlineSocket, why_unanswered

_LONGEST_BODY = 1 << 20


class Response(NamedTuple):
    status: int
    body: dict[str, Any]  # empty unless it was a JSON object
    retry_after: int

    def accepted(self, id_field: str) -> Result:
        provider_id = self.body.get(id_field)
        if not isinstance(provider_id, str) or not provider_id:
            return Result("unknown", Reason.GARBLED, self.status)
        plain = re.fullmatch(r"[\w.-]{1,80}", provider_id, re.A)
        return Result("accepted", None, self.status, provider_id if plain else None)

    def refused(self, reason: Reason) -> Result:
        return Result("not_sent", reason, self.status, None, self.retry_after * (reason is Reason.RATE))


class _HttpSocket(io.RawIOBase):
    """What http.client needs of a socket, under one deadline."""

    def __init__(self, sock: DeadlineSocket) -> None:
        self._socket = sock
        self.sendall = sock.send

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_HttpSocket(self._socket))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._socket.receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class ApiSession(Session):
    def __init__(self, provider: "Provider", sock: DeadlineSocket) -> None:
        self._provider, self._socket = provider, sock
        self._http = http.client.HTTPConnection(provider.url.netloc)
        self._http.sock = _HttpSocket(sock)
        self._http.auto_open = 0

    def exchange(self, path: str, seconds: float, body: str | None = None, **headers: str) -> Response:
        """Raises OSError or ValueError, after which the connection is closed."""
        url = self._provider.url
        headers |= self._provider.credentials() | {
            "Host": url.netloc,
            "User-Agent": "shopdoor",
            "Accept": "application/json",
            "Content-Type": "application/json",
        }
        self._socket.allow(seconds)
        try:
            self._http.request("POST" if body else "GET", url.path + path, body and body.encode(), headers)
            response = self._http.getresponse()
            content = response.read(_LONGEST_BODY)
        except OSError:
            self._http.close()
            raise
        except http.client.HTTPException:
            self._http.close()
            raise ValueError("not an HTTP response") from None
        if not response.isclosed():
            self._http.close()
        wait = response.getheader("Retry-After", "")
        seconds = float(wait) if re.fullmatch(r"\d{1,9}(\.\d+)?", wait, re.A) else 1
        return Response(response.status, _json_object(content), min(round(seconds * SECOND), HOUR))

    def submit(self, mail: Mail, attempt_id: int, may_finish: Callable[[], bool]) -> Result:
        provider = self._provider
        body, headers = provider.request(mail, attempt_id)
        if not self.is_open():
            return Result("not_sent", Reason.CUT)
        if not may_finish():
            return Result("not_sent", Reason.LATE)
        try:
            response = self.exchange(provider.send_path, provider.settings.ack_timeout, body, **headers)
        except (OSError, ValueError) as error:
            return Result("unknown", why_unanswered(error))
        return provider.judge(response) or Result("unknown", Reason.ERROR, response.status)

    def offer(self, recipient: str) -> Result | None:
        """A provider judges a recipient only when it sends. This shows that it answers, and knows the key."""
        try:
            response = self.exchange(self._provider.check_path, self._provider.timeout)
        except (OSError, ValueError):
            return Result("not_sent", Reason.CUT)
        if response.status == 200 or response.body.get("name") == "restricted_api_key":  # Resend's, for sending only
            return None
        return self._provider.judge(response) or Result("not_sent", Reason.CUT)

    def is_open(self) -> bool:
        if not self._socket.is_quiet():
            self._http.close()
        return self._http.sock is not None

    def close(self) -> None:
        self._socket.close()


class Provider(Transport):
    default_url: str
    send_path: str
    check_path: str
    unseen_by_check = frozenset([Reason.QUOTA, Reason.SENDER, Reason.MAINTENANCE])

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.url = urlsplit(settings.api_url.rstrip("/") or self.default_url)

    @abstractmethod
    def credentials(self) -> dict[str, str]: ...

    @abstractmethod
    def request(self, mail: Mail, attempt_id: int) -> tuple[str, dict[str, str]]:
        """The JSON body, and any further headers."""

    @abstractmethod
    def judge(self, response: Response) -> Result | None:
        """None for an answer that proves nothing."""

    def connect(self) -> ApiSession:
        secure = self.url.scheme == "https"
        sock = DeadlineSocket(self.url.hostname or "", self.url.port or (443 if secure else 80), self.timeout)
        if secure:
            sock.start_tls()
        return ApiSession(self, sock)


def named_sender(mail: Mail) -> str:
    return str(Address(mail.sender_name, addr_spec=mail.sender))


def _json_object(content: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(content, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {}
