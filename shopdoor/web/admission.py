"""Slow requests wait in short queues, so that a flood of them never takes the threads that answer the shop."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from flask import Flask, g, request
from werkzeug.exceptions import ServiceUnavailable

# For each worker. One password at a time also bounds the memory that hashing takes.
PASSWORD_PLACES, WRITE_PLACES = 16, 48
THREADS = PASSWORD_PLACES + WRITE_PLACES + 16
_LONGEST_WAIT = 20
STEP_ASIDE = (
    "shopdoor.step_aside"  # in the WSGI environment, a function that tells cli/worker.py a request will be slow
)


class Queue:
    def __init__(self, places: int) -> None:
        self._places, self._turn = threading.Semaphore(places), threading.Semaphore()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with _held(self._places, 0), _held(self._turn, _LONGEST_WAIT):
            yield


@contextmanager
def _held(semaphore: threading.Semaphore, timeout: float) -> Iterator[None]:
    if not semaphore.acquire(timeout=timeout):
        raise ServiceUnavailable(retry_after=5)
    try:
        yield
    finally:
        semaphore.release()


def install(app: Flask) -> None:
    passwords, writes = Queue(PASSWORD_PLACES), Queue(WRITE_PLACES)

    @app.before_request
    def wait_for_turn() -> None:
        # Opening a link and looking at a customer are recorded, so they write too.
        may_write = request.method == "POST" or request.path.startswith(("/link", "/admin"))
        if may_write and request.blueprint != "shop":
            queue = passwords if any("password" in field for field in request.form) else writes
            if queue is passwords and STEP_ASIDE in request.environ:
                request.environ[STEP_ASIDE]()
            g.turn = ExitStack()
            g.turn.enter_context(queue.turn())

    @app.teardown_request
    def end_turn(_: BaseException | None) -> None:
        if "turn" in g:
            g.pop("turn").close()
