"""A line is one connection to the transport, on a thread of its own. It never touches the database."""

import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from shopdoor.errors import describe
from shopdoor.logs import log
from shopdoor.sending.dispatch import Claim
from shopdoor.sending.transports.contract import Reason, Result, Session, Transport, Unavailable


class Connected(NamedTuple):
    line: "Line"


class Unconnected(NamedTuple):
    reason: Reason


class Submitted(NamedTuple):
    line: "Line"
    claim: Claim
    result: Result


class Line(threading.Thread):
    session: Session

    def __init__(
        self,
        transport: Transport,
        may_finish: Callable[[Claim], bool],
        post: Callable[[Connected | Unconnected | Submitted], None],
    ) -> None:
        super().__init__(daemon=True)
        self._transport, self._may_finish, self._post = transport, may_finish, post
        self._orders: SimpleQueue[Claim | None] = SimpleQueue()
        self._failed = False
        self.used = False
        self.idle_since = 0

    def submit(self, claim: Claim) -> None:
        self.used = True
        self._orders.put(claim)

    def hang_up(self) -> None:
        self._orders.put(None)

    def is_usable(self) -> bool:
        """Only while idle."""
        return not self._failed and self.session.is_open()

    def run(self) -> None:
        try:
            self.session = self._transport.connect()
        except Exception as error:
            self._post(Unconnected(_reason(error)))
            return
        with closing(self.session):
            self._post(Connected(self))
            while claim := self._orders.get():
                try:
                    result = self.session.submit(claim.mail, claim.attempt_id, partial(self._may_finish, claim))
                except Exception as error:  # a bug proves nothing about the mail
                    self._failed = True
                    result = Result("unknown", _reason(error))
                self._post(Submitted(self, claim, result))


def _reason(error: Exception) -> Reason:
    if isinstance(error, Unavailable):
        return error.reason
    log.error("transport_failed %s", describe(error))
    return Reason.ERROR
