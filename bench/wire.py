"""A loopback proxy that holds every byte for half a round trip each way, as a distant server's wire does."""

import socket
import socketserver
import threading
import time
from contextlib import suppress
from queue import SimpleQueue


def _carry(source, target, delay):
    in_transit = SimpleQueue()

    def deliver():
        with suppress(OSError):
            for due, data in iter(in_transit.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    delivering = threading.Thread(target=deliver, daemon=True)
    delivering.start()
    with suppress(OSError):
        while data := source.recv(65536):
            in_transit.put((time.monotonic() + delay, data))
    in_transit.put(None)
    delivering.join()


class SlowWire(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 100

    def __init__(self, upstream_port, round_trip):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._upstream_port, self._round_trip = self.server_address[1], upstream_port, round_trip
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, client, address):
        time.sleep(self._round_trip)  # the handshake
        with socket.create_connection(("127.0.0.1", self._upstream_port)) as upstream:
            replies = threading.Thread(target=_carry, args=(upstream, client, self._round_trip / 2), daemon=True)
            replies.start()
            _carry(client, upstream, self._round_trip / 2)
            replies.join()

    def close(self):
        self.shutdown()
        self.server_close()
