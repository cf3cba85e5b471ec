"""Slow requests wait in short queues, so that a flood of them never takes the threads that answer the shop."""

from contextlib import ExitStack
from threading import Semaphore

from flask import Flask, g, request
from werkzeug.exceptions import ServiceUnavailable

from shopdoor.clock import SECOND
from shopdoor.errors import log
from shopdoor.home import last_heartbeat, note_heartbeat
from shopdoor.web.context import home

QUEUE_LENGTHS = {"passwords": 16, "writes": 48, "admin": 8}  # for each worker, which serves one of each at a time
THREADS = sum(QUEUE_LENGTHS.values()) + 8
_LONGEST_WAIT = 20  # seconds
HAND_OVER = "shopdoor.hand_over"  # in the WSGI environment: lets another thread of cli/worker.py accept requests


def _queue_for_request() -> str | None:
    if request.blueprint == "shop":
        return None
    if request.method == "POST" and any("password" in field for field in request.form):
        return "passwords"
    if request.path.startswith("/admin"):
        return "admin"
    return "writes" if request.method in ("POST", "DELETE") or request.path == "/link" else None  # opening is recorded


def _hold(semaphore: Semaphore, timeout: float) -> None:
    """Until the request ends."""
    if not semaphore.acquire(timeout=timeout):
        path, now = home().path, home().db.clock()
        if abs(now - (last_heartbeat(path, "overloaded") or 0)) > 10 * SECOND:  # a flood must not fill the log
            note_heartbeat(path, "overloaded", now)
            log.warning("overloaded page=%s", request.endpoint)
        raise ServiceUnavailable(retry_after=5)
    g.setdefault("held", ExitStack()).callback(semaphore.release)


def install(app: Flask) -> None:
    waiting = {queue: Semaphore(length) for queue, length in QUEUE_LENGTHS.items()}
    serving = {queue: Semaphore() for queue in QUEUE_LENGTHS}

    @app.before_request
    def wait_for_turn() -> None:
        if queue := _queue_for_request():
            _hold(waiting[queue], 0)
            if queue == "passwords" and HAND_OVER in request.environ:
                request.environ[HAND_OVER]()
            _hold(serving[queue], _LONGEST_WAIT)

    app.teardown_request(lambda _: g.pop("held", ExitStack()).close())
