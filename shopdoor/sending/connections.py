"""A run's connections to the transport. Each has a thread of its own, which never touches the database."""

import threading
from collections.abc import Callable
from contextlib import closing
from queue import Empty, SimpleQueue
from typing import NamedTuple

from shopdoor.clock import SECOND, monotonic
from shopdoor.errors import describe, log
from shopdoor.transports.contract import Reason, Result, Session, Transport, Unavailable

IDLE_TIMEOUT = 2 * SECOND
STALLED_AFTER = 15 * SECOND


class Job(NamedTuple):
    work: Callable[[Session], Result]  # on the connection's thread
    then: Callable[[Result], None]  # on the run's


class Connection(threading.Thread):
    """It reports each time that it becomes free: with no result once it has opened."""

    session: Session

    def __init__(self, transport: Transport, reports: "SimpleQueue[tuple[Connection, Result | None]]") -> None:
        super().__init__(daemon=True)
        self._transport, self._reports = transport, reports
        self.jobs: SimpleQueue[Job | None] = SimpleQueue()
        self.job: Job | None = None  # the latest
        self.since = monotonic()  # it has been in its present state

    def run(self) -> None:
        try:
            self.session = self._transport.connect()
            with closing(self.session):
                self._reports.put((self, None))
                while job := self.jobs.get():
                    self._reports.put((self, job.work(self.session)))
        except Unavailable as error:
            self._reports.put((self, Result("not_sent", error.reason)))
        except Exception as error:  # a bug proves nothing about the mail
            log.error("transport_failed %s", describe(error))
            self._reports.put((self, Result("unknown", Reason.ERROR)))


class Pool:
    """Only the run's own thread uses it."""

    def __init__(self, transport: Transport, on_no_connection: Callable[[Reason | None], None]) -> None:
        self._transport, self._on_no_connection = transport, on_no_connection
        self._reports: SimpleQueue[tuple[Connection, Result | None]] = SimpleQueue()
        self.opening: set[Connection] = set()
        self.busy: set[Connection] = set()
        self.idle: list[Connection] = []
        self._accepted_since = 0  # when the latest mail to be accepted was submitted
        self._reached = False

    def __len__(self) -> int:
        return len(self.opening) + len(self.busy) + len(self.idle)

    def stalled(self) -> list[Connection]:
        return [each for each in self.busy if each.since < monotonic() - STALLED_AFTER]

    def capacity(self, most: int) -> int:
        """How many more mails may be in flight. One until the server is reached, so an outage costs a single try.

        A server that hangs holds a connection for the whole ACK_TIMEOUT. So one more mail may always try it, and once
        that is accepted the hung connections no longer count.
        """
        stalled = self.stalled()
        overtaken = sum(each.since < self._accepted_since for each in stalled)
        return max((most if self._reached else 1) + overtaken, len(stalled) + 1, len(self.busy)) - len(self.busy)

    def open(self, count: int) -> None:
        for _ in range(count):
            self.opening.add(connection := Connection(self._transport, self._reports))
            connection.start()

    def start(self, job: Job) -> None:
        self.busy.add(connection := self.idle.pop())
        connection.job, connection.since = job, monotonic()
        connection.jobs.put(job)

    def collect(self, timeout: int) -> None:
        """Wait for a report, act on all that have come, and close what is broken or has long been idle."""
        try:
            while True:
                self._note(*self._reports.get(timeout=timeout / SECOND))
                timeout = 0
        except Empty:
            pass
        for connection in self.idle.copy():
            is_open = connection.is_alive() and connection.session.is_open()
            if not is_open or monotonic() > connection.since + IDLE_TIMEOUT:
                self.idle.remove(connection)
                connection.jobs.put(None)
                if not is_open and not connection.job:
                    self._on_no_connection(Reason.DROPPED)

    def _note(self, connection: Connection, result: Result | None) -> None:
        self.opening.discard(connection)
        self.busy.discard(connection)
        if result and not connection.job:
            self._on_no_connection(result.reason)
            return
        if result and connection.job:
            connection.job.then(result)
            if result.outcome == "accepted":
                self._accepted_since = max(self._accepted_since, connection.since)
        connection.since, self._reached = monotonic(), True
        self.idle.append(connection)

    def close(self) -> None:
        for connection in self.idle:
            connection.jobs.put(None)
        for connection in self.idle:
            connection.join(1.5)
