"""Slow requests wait in short queues, so that a flood of them never takes the threads that answer the shop."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from flask import Flask, g, request
from werkzeug.exceptions import ServiceUnavailable

from shopdoor.clock import SECOND
from shopdoor.errors import log
from shopdoor.home import last_heartbeat, note_heartbeat
from shopdoor.web.context import home

# For each worker.
PASSWORD_PLACES, WRITE_PLACES, ADMIN_PLACES = 16, 48, 8
THREADS = PASSWORD_PLACES + WRITE_PLACES + ADMIN_PLACES + 8
_LONGEST_WAIT = 20
# In the WSGI environment, a function that tells cli/worker.py that this request will be slow.
STEP_ASIDE = "shopdoor.step_aside"


class Queue:
    """Its requests are served one at a time."""

    def __init__(self, places: int, *, is_slow: bool = False) -> None:
        self._places, self._turn, self._is_slow = threading.Semaphore(places), threading.Semaphore(), is_slow

    @contextmanager
    def turn(self) -> Iterator[None]:
        with _held(self._places, 0):
            if self._is_slow and STEP_ASIDE in request.environ:
                request.environ[STEP_ASIDE]()
            with _held(self._turn, _LONGEST_WAIT):
                yield


@contextmanager
def _held(semaphore: threading.Semaphore, timeout: float) -> Iterator[None]:
    if not semaphore.acquire(timeout=timeout):
        _note_overload()
        raise ServiceUnavailable(retry_after=5)
    try:
        yield
    finally:
        semaphore.release()


def _note_overload() -> None:
    path, now = home().path, home().db.clock()
    if (last_heartbeat(path, "overloaded", now) or 0) < now - 10 * SECOND:  # a flood must not fill the log
        note_heartbeat(path, "overloaded", now)
        log.warning("overloaded page=%s", request.endpoint)


def install(app: Flask) -> None:
    passwords, writes, admin = Queue(PASSWORD_PLACES, is_slow=True), Queue(WRITE_PLACES), Queue(ADMIN_PLACES)

    def queue_for_request() -> Queue | None:
        if request.blueprint == "shop" or request.endpoint == "shop.keyed.list_changes":
            return None
        if request.method == "POST" and any("password" in field for field in request.form):
            return passwords
        if request.path.startswith("/admin"):
            return admin
        # Opening a link is recorded, so that writes too.
        return writes if request.method == "POST" or request.path.startswith("/link") else None

    @app.before_request
    def wait_for_turn() -> None:
        if queue := queue_for_request():
            g.turn = ExitStack()
            g.turn.enter_context(queue.turn())

    @app.teardown_request
    def end_turn(_: BaseException | None) -> None:
        if "turn" in g:
            g.pop("turn").close()
