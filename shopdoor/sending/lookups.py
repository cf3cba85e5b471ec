"""Asking the transport about unknown attempts, on a thread of its own so that no mail waits for it."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from shopdoor.clock import MINUTE, SECOND
from shopdoor.database import Row, Tx
from shopdoor.outbox import intents, resolutions, troubles
from shopdoor.sending.history import mail_key
from shopdoor.sending.transports.contract import Answer, Question, Reason, Transport, Unavailable

_WATCHED = 200  # the newest unknowns are looked for early; any other only before it would go again


class LookedUp(NamedTuple):
    attempts: list[Row]
    at: int
    answers: list[Answer]
    failure: Reason | None


class Lookups:
    def __init__(self, transport: Transport, post: Callable[[LookedUp], None]) -> None:
        self._transport, self._post = transport, post
        self._looked_at: dict[int, int] = {}
        self._wanted: set[int] = set()
        self._first = True  # a run always looks once, which shows an unreadable log before it is needed
        self.busy = False
        self.stale = bool(transport.lookup_batch)  # there may be something new to ask

    def looked_up(self, attempt_id: int, since: int) -> bool:
        """Whether a look-up began since then, found or not. If none did, one is arranged."""
        if not self._transport.lookup_batch or self._looked_at.get(attempt_id, -1) >= since:
            return True
        self._wanted.add(attempt_id)
        self.stale = True
        return False

    def start(self, tx: Tx, *, repeat: bool) -> None:
        """Without `repeat`, ask only what has not been asked, so that a run can end."""
        self.stale = False
        if not self._transport.lookup_batch:
            return
        unsettled = tx.all(
            """SELECT attempts.id, intent_id, created_at, token_hash, mail, started_at, ended_at
               FROM attempts JOIN intents ON intents.id = intent_id
               WHERE outcome = 'unknown' AND settled = 0 ORDER BY attempts.id DESC"""
        )
        due = [row for row in unsettled if row.id in self._wanted]
        watched = (row for row in unsettled[:_WATCHED] if row.id not in self._wanted)
        due += [row for row in watched if row.id not in self._looked_at or (repeat and self._is_due(row, tx.now))]
        if due or self._first:
            self.busy, self._first = True, False
            batch = due[: self._transport.lookup_batch]
            self.stale = len(due) > len(batch)
            self._wanted -= {row.id for row in batch}
            threading.Thread(target=self._ask, args=(batch, tx.now), daemon=True).start()

    def _is_due(self, attempt: Row, now: int) -> bool:
        """Each gap is as long as the attempt was old at the last look, up to a minute."""
        last = self._looked_at[attempt.id]
        return bool(now >= last + min(max(last - attempt.ended_at, SECOND), MINUTE))

    def _ask(self, batch: list[Row], at: int) -> None:
        questions = [
            Question(row.id, mail_key(row.intent_id, row.created_at, row.token_hash, row.mail), *row[-2:])
            for row in batch
        ]
        answers: list[Answer] = []
        failure: Reason | None = Reason.ERROR
        try:
            answers.extend(self._transport.look_up(questions))
            failure = None
        except Unavailable as error:
            failure = error.reason
        finally:
            self._post(LookedUp(batch, at, answers, failure))

    def record(self, tx: Tx, looked: LookedUp) -> None:
        for answer in looked.answers:
            if answer.evidence:
                resolutions.add_evidence(tx, answer.attempt_id, answer.evidence, answer.correlation)
        for attempt in looked.attempts:
            self._looked_at[attempt.id] = looked.at
            intents.wake(tx, attempt.intent_id)
        if looked.failure:
            troubles.report(tx, "lookup", looked.failure)
        else:
            troubles.clear(tx, "lookup")
