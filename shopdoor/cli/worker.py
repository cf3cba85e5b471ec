"""A gunicorn worker that is as quick as the sync one, and that a slow request does not hold up.

gunicorn's threaded worker hands every request from one thread to another, which costs a third of the rate. Here the
thread that accepts a request also serves it. Only if that request is slow does a new thread take over the accepting.
"""

import ctypes
import gc
import logging
import re
import select
import socket
import struct
import threading
import time
from contextlib import suppress
from importlib import import_module
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.workers.sync import SyncWorker

from shopdoor.web.admission import HAND_OVER, THREADS

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_SLOW = 0.1  # seconds
_SILENT_CLIENT = struct.pack("ll", 30, 0)  # C's struct timeval


class Worker(SyncWorker):
    def run(self) -> None:
        self._serving_since: dict[threading.Thread, float] = {}
        self._acceptor, self._handover = threading.current_thread(), threading.Lock()
        app = self.wsgi
        self.wsgi = lambda environ, start: app({**environ, HAND_OVER: self._hand_over}, start)
        [self._listener] = self.sockets
        self._listener.setblocking(False)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _SILENT_CLIENT)
        if self._listener.family != socket.AF_UNIX:  # browsers open spare connections, which need no thread
            self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 600)

        self._hand_over()
        while (self.alive and self.is_parent_alive()) or self._serving_since:
            self.notify()
            time.sleep(_SLOW / 2)
            for thread in self._slow_threads():
                self._replace(thread)
            if self.alive and not (acceptor := self._acceptor).is_alive():  # it failed, or could not be started
                self._replace(acceptor)

    def _slow_threads(self) -> list[threading.Thread]:
        return [thread for thread, since in self._serving_since.copy().items() if since < time.monotonic() - _SLOW]

    def _hand_over(self) -> None:
        self._replace(threading.current_thread())

    def _replace(self, thread: threading.Thread) -> None:
        with self._handover:
            if thread is self._acceptor and len(self._serving_since) < THREADS:
                self._acceptor = threading.Thread(target=self._accept_and_serve, daemon=True)
                self._acceptor.start()

    def _accept_and_serve(self) -> None:
        this = threading.current_thread()
        while self.alive and self._acceptor is this:
            try:
                client, address = self._listener.accept()
            except OSError:  # nobody is waiting, or another worker was first
                with suppress(OSError, ValueError):
                    select.select([self._listener], [], [], 1)
                continue
            self._serving_since[this] = time.monotonic()
            if self._slow_threads():  # what holds them up may hold this one too
                self._hand_over()
            try:
                self.handle(self._listener, client, address)
            finally:
                del self._serving_since[this]


def _drop_queries(record: logging.LogRecord) -> bool:
    """gunicorn quotes the line of a request that fails, or its bad header. Either may hold a token."""
    record.msg, record.args = re.sub(r"\?\S+|(?<=^Invalid request).*", "", record.getMessage(), flags=re.S), ()
    record.exc_info = None
    return True


class Server(BaseApplication):
    def __init__(self, app: Flask, bind: str, workers: int) -> None:
        self._app = app
        self._options = {
            "bind": bind,
            "workers": workers,
            "worker_class": "shopdoor.cli.worker.Worker",
            # The shop's own cookies and headers come too.
            "limit_request_field_size": 32768,
            "limit_request_fields": 1000,
            "limit_request_line": 8190,
            "forwarder_headers": "",
            "control_socket_disable": True,
        }
        logging.getLogger("gunicorn.error").addFilter(_drop_queries)
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        return self._app

    def run(self) -> None:
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # glibc's
            mallopt(_M_ARENA_MAX, 1)  # or it keeps freed memory for each thread
            mallopt(_M_MMAP_THRESHOLD, 1 << 20)  # or it keeps each password hash's 19 MiB
        import_module("zxcvbn")  # its word lists take 12 MiB, which the workers then share
        gc.freeze()  # or each worker's garbage collector would copy the shared pages
        super().run()
