"""gunicorn, set up for Shopdoor."""

import logging
import re
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication


def _drop_queries(record: logging.LogRecord) -> bool:
    """gunicorn quotes the request line of a request that fails, and a link's query is its token."""
    record.msg, record.args = re.sub(r"\?\S+", "", record.getMessage()), ()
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
