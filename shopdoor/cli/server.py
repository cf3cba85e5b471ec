"""gunicorn, set up for Shopdoor."""

import logging
import re
import socket
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication


def _drop_queries(record: logging.LogRecord) -> bool:
    """gunicorn quotes the request line of a request that fails, and a link's query is its token."""
    record.msg, record.args = re.sub(r"\?\S+", "", record.getMessage()), ()
    record.exc_info = None
    return True


def _accept_only_with_data(server: Any) -> None:
    """Browsers open spare connections, and each would hold a sync worker until it timed out."""
    for listener in server.LISTENERS:
        if listener.family != socket.AF_UNIX and hasattr(socket, "TCP_DEFER_ACCEPT"):
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 600)


class Server(BaseApplication):
    def __init__(self, app: Flask, bind: str, workers: int) -> None:
        self._app = app
        # Sync workers are the fastest here, and each holds at most one password hash in memory.
        self._options = {
            "bind": bind,
            "workers": workers,
            "when_ready": _accept_only_with_data,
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
