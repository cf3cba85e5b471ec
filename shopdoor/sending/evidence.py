"""Asking the transport about unknown attempts, and about what became of the mail that it accepted."""

import threading
from contextlib import suppress

from shopdoor.clock import DAY, MINUTE, SECOND
from shopdoor.database import Database, DatabaseProblem, Tx
from shopdoor.errors import log
from shopdoor.outbox import attempts, intents, queue, refusals
from shopdoor.outbox.rows import Attempt
from shopdoor.transports.contract import Answer, Question, Transport, Unavailable

_WATCHED = 200  # the newest unknowns are looked for early; any other only before it would go again
_BOUNCES_WITHIN = 6 * DAY  # Postfix gives up on deferred mail after five


def _question(tx: Tx, attempt: Attempt) -> Question:
    key = intents.by_id(tx, attempt.intent_id).mail_key(attempt.mail)
    return Question(attempt.id, key, attempt.started_at, attempt.ended_at, attempt.correlation)


class Lookups:
    """They run on a thread of their own, so that no mail waits for one."""

    def __init__(self, db: Database, transport: Transport) -> None:
        self._db, self._transport = db, transport
        self._looked_at: dict[int, int] = {}
        self._wanted: list[Attempt] = []
        self._thread: threading.Thread | None = None

    def looked_up(self, attempt: Attempt, since: int) -> bool:
        """Whether a look-up began since then, found or not. If none did, one is arranged."""
        if done := not self._transport.lookup_batch or self._looked_at.get(attempt.id, -1) >= since:
            return done
        self._wanted.append(attempt)
        return False

    def poll(self, *, repeat: bool) -> bool:
        """True while one is under way. Without `repeat`, ask only what has not been asked, so that a run can end."""
        size = self._transport.lookup_batch
        if not size or (self._thread and self._thread.is_alive()):
            return bool(size)
        with self._db.read() as tx:
            watched = attempts.select(tx, f"outcome = 'unknown' AND settled = 0 ORDER BY id DESC LIMIT {_WATCHED}")
            due = [each for each in watched if each.id not in self._looked_at or (repeat and self._is_due(each, tx))]
            batch = list(dict.fromkeys(self._wanted + due))[:size]
            questions = [_question(tx, attempt) for attempt in batch]
        if self._thread and not batch:  # a run always looks once, which shows an unreadable log before it is needed
            return False
        self._wanted = [each for each in self._wanted if each not in batch]
        self._thread = threading.Thread(target=self._ask, args=(batch, questions, tx.now), daemon=True)
        self._thread.start()
        return True

    def _is_due(self, attempt: Attempt, tx: Tx) -> bool:
        """The gaps between looks double, from a second up to a minute."""
        last = self._looked_at[attempt.id]
        return tx.now >= last + min(max(last - attempt.ended_at, SECOND), MINUTE)

    def _ask(self, batch: list[Attempt], questions: list[Question], at: int) -> None:
        answers, failure = list[Answer](), None
        try:
            answers.extend(self._transport.look_up(questions))
        except Unavailable as error:
            failure = error.reason
        finally:
            with suppress(DatabaseProblem), self._db.write() as tx:
                refusals.set_fault(tx, "lookup", failure)
                for answer in answers:
                    attempts.add_evidence(tx, *answer)
                for attempt in batch:
                    self._looked_at[attempt.id] = at
                    queue.wake(tx, attempt.intent_id)


def collect_bounces(db: Database, transport: Transport) -> None:
    """Of the newest attempts that the transport took, and of which it has not said its last word."""
    if not transport.reports_delivery:
        return
    awaited = f"""outcome <> 'submitting' AND outcome = :outcome AND started_at > :now - {_BOUNCES_WITHIN}
                  AND id NOT IN (SELECT attempt_id FROM deliveries WHERE attempt_id = id AND status <> 'deferred')
                  ORDER BY started_at DESC LIMIT 500"""
    with db.read() as tx:
        found = [each for each in attempts.select(tx, awaited, outcome="unknown") if each.correlation]
        questions = [_question(tx, each) for each in attempts.select(tx, awaited, outcome="accepted") + found]
    try:
        reports = list(transport.delivery_reports(questions)) if questions else []
    except Unavailable as error:
        log.warning("bounces_unavailable reason=%s", error.reason)
        return
    with db.write() as tx:
        for report in reports:
            attempts.record_delivery(tx, report)
