"""Asking the transport about unknown attempts, and about what became of the mail that it accepted."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from shopdoor.clock import DAY, MINUTE, SECOND
from shopdoor.database import Database, Tx
from shopdoor.errors import log
from shopdoor.outbox import attempts, deliveries, faults, intents, queue, resolutions
from shopdoor.outbox.rows import Attempt
from shopdoor.transports.contract import Answer, Question, Reason, Transport, Unavailable

_WATCHED = 200  # the newest unknowns are looked for early; any other only before it would go again


class LookedUp(NamedTuple):
    attempts: list[Attempt]
    at: int
    answers: list[Answer]
    failure: Reason | None


def question_about(tx: Tx, attempt: Attempt) -> Question:
    key = intents.by_id(tx, attempt.intent_id).mail_key(attempt.mail)
    return Question(attempt.id, key, attempt.started_at, attempt.ended_at, attempt.correlation)


class Lookups:
    def __init__(self, transport: Transport, post: Callable[[LookedUp], None]) -> None:
        self._transport, self._post = transport, post
        self._looked_at: dict[int, int] = {}
        self._wanted: set[int] = set()
        self._first = True  # a run always looks once, which shows an unreadable log before it is needed
        self.busy = False
        self.has_questions = bool(transport.lookup_batch)  # there may be something new to ask

    def looked_up(self, attempt_id: int, since: int) -> bool:
        """Whether a look-up began since then, found or not. If none did, one is arranged."""
        if not self._transport.lookup_batch or self._looked_at.get(attempt_id, -1) >= since:
            return True
        self._wanted.add(attempt_id)
        self.has_questions = True
        return False

    def start(self, tx: Tx, *, repeat: bool) -> None:
        """Without `repeat`, ask only what has not been asked, so that a run can end."""
        self.has_questions = False
        if not self._transport.lookup_batch:
            return
        unsettled = attempts.unknowns(tx, unsettled_only=True)
        due = [row for row in unsettled if row.id in self._wanted]
        watched = (row for row in unsettled[:_WATCHED] if row.id not in self._wanted)
        due += [row for row in watched if row.id not in self._looked_at or (repeat and self._is_due(row, tx.now))]
        if due or self._first:
            self.busy, self._first = True, False
            batch = due[: self._transport.lookup_batch]
            self.has_questions = len(due) > len(batch)
            self._wanted -= {row.id for row in batch}
            questions = [question_about(tx, attempt) for attempt in batch]
            threading.Thread(target=self._ask, args=(batch, questions, tx.now), daemon=True).start()

    def _is_due(self, attempt: Attempt, now: int) -> bool:
        """The gaps between looks double, from a second up to a minute."""
        last = self._looked_at[attempt.id]
        return now >= last + min(max(last - attempt.ended_at, SECOND), MINUTE)

    def _ask(self, batch: list[Attempt], questions: list[Question], at: int) -> None:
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
            queue.wake(tx, attempt.intent_id)
        if looked.failure:
            faults.report(tx, "lookup", looked.failure)
        else:
            faults.clear(tx, "lookup")


_WATCHED_FOR = 6 * DAY  # Postfix gives up on deferred mail after five
_MOST = 500


def collect_bounces(db: Database, transport: Transport) -> None:
    if not transport.reports_delivery:
        return
    with db.read() as tx:
        questions = [question_about(tx, each) for each in deliveries.awaited(tx, tx.now - _WATCHED_FOR, _MOST)]
    try:
        reports = list(transport.delivery_reports(questions)) if questions else []
    except Unavailable as error:
        log.warning("bounces_unavailable reason=%s", error.reason)
        return
    with db.write() as tx:
        for report in reports:
            deliveries.record(tx, *report)
