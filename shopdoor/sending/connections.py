"""A run's connections to the transport. Each has a thread of its own, which never touches the database."""

import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from shopdoor.clock import SECOND, monotonic
from shopdoor.errors import describe, log
from shopdoor.sending.dispatch import Claim
from shopdoor.transports.contract import Reason, Result, Session, Transport, Unavailable

IDLE_TIMEOUT = 2 * SECOND
STALLED_AFTER = 15 * SECOND


class Connected(NamedTuple):
    connection: "Connection"


class ConnectFailed(NamedTuple):
    reason: Reason


class Submitted(NamedTuple):
    connection: "Connection"
    claim: Claim
    result: Result


Event = Connected | ConnectFailed | Submitted


class Connection(threading.Thread):
    session: Session

    def __init__(
        self, transport: Transport, may_finish: Callable[[Claim], bool], post: Callable[[Event], None]
    ) -> None:
        super().__init__(daemon=True)
        self._transport, self._may_finish, self._post = transport, may_finish, post
        self._claims: SimpleQueue[Claim | None] = SimpleQueue()
        self._failed = False
        self.used = False
        self.idle_since = 0

    def submit(self, claim: Claim) -> None:
        self.used = True
        self._claims.put(claim)

    def close(self) -> None:
        self._claims.put(None)

    def is_usable(self) -> bool:
        """Only while idle."""
        return not self._failed and self.session.is_open()

    def run(self) -> None:
        try:
            self.session = self._transport.connect()
        except Exception as error:
            self._post(ConnectFailed(_reason(error)))
            return
        with closing(self.session):
            self._post(Connected(self))
            while claim := self._claims.get():
                try:
                    result = self.session.submit(claim.mail, claim.attempt_id, partial(self._may_finish, claim))
                except Exception as error:  # a bug proves nothing about the mail
                    self._failed = True
                    result = Result("unknown", _reason(error))
                self._post(Submitted(self, claim, result))


class Pool:
    """Counts the connections in each state. Only the run's own thread uses it."""

    def __init__(self, new_connection: Callable[[], Connection]) -> None:
        self._new_connection = new_connection
        self.idle: list[Connection] = []
        self.connecting = 0
        self._busy_since: dict[Connection, int] = {}
        self._accepted_since = 0  # when the latest mail to be accepted was submitted

    @property
    def in_flight(self) -> int:
        return len(self._busy_since)

    @property
    def is_quiet(self) -> bool:
        """No answer is expected soon."""
        return len(self._stalled()) == self.in_flight

    @property
    def has_working(self) -> bool:
        """Some connection is idle, opening or about to answer."""
        return len(self) > len(self._stalled())

    def _stalled(self) -> list[int]:
        return [since for since in self._busy_since.values() if since < monotonic() - STALLED_AFTER]

    def room(self, most: int) -> int:
        """How many more mails may be in flight.

        A server that hangs holds a connection for the whole ACK_TIMEOUT. So one more mail may always try it, and once
        that is accepted the hung connections no longer count.
        """
        stalled = self._stalled()
        overtaken = sum(since < self._accepted_since for since in stalled)
        return max(most + overtaken, len(stalled) + 1, self.in_flight) - self.in_flight

    def __len__(self) -> int:
        return len(self.idle) + self.connecting + self.in_flight

    def open(self, count: int) -> None:
        for _ in range(count):
            self._new_connection().start()
            self.connecting += 1

    def submit(self, claim: Claim) -> None:
        connection = self.idle.pop()
        self._busy_since[connection] = monotonic()
        connection.submit(claim)

    def note(self, event: Event) -> None:
        if isinstance(event, Submitted):
            since = self._busy_since.pop(event.connection)
            if event.result.outcome == "accepted":
                self._accepted_since = max(self._accepted_since, since)
        else:
            self.connecting -= 1
        if not isinstance(event, ConnectFailed):
            event.connection.idle_since = monotonic()
            self.idle.append(event.connection)

    def prune(self) -> bool:
        """Close what is broken or has long been idle. True if the server hung up on one that had not been used."""
        broken = [each for each in self.idle if not each.is_usable()]
        for connection in [
            each for each in self.idle if each in broken or monotonic() > each.idle_since + IDLE_TIMEOUT
        ]:
            self.idle.remove(connection)
            connection.close()
        return any(not connection.used for connection in broken)

    def close(self) -> None:
        for connection in self.idle:
            connection.close()
        for connection in self.idle:
            connection.join(1.5)


def _reason(error: Exception) -> Reason:
    if isinstance(error, Unavailable):
        return error.reason
    log.error("transport_failed %s", describe(error))
    return Reason.ERROR
