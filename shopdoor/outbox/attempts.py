"""An attempt is one submission of a mail. It shows that a submission began, not that a mail arrived."""

from shopdoor.database import Tx
from shopdoor.outbox import queue, resolutions, signup_cap
from shopdoor.outbox.rows import SELECT_ATTEMPTS, Attempt, Outcome
from shopdoor.transports.contract import Reason


def begin(
    tx: Tx,
    intent_id: int,
    mail: int,
    lease_id: int,
    at: int,
    language: str | None,
    *,
    replay: bool,
    fingerprint: bytes | None,
) -> int:
    """Commit this before anything goes to the transport."""
    queue.schedule(tx, intent_id, None)
    return tx.insert(
        """INSERT INTO attempts (intent_id, mail, lease_id, replay, fingerprint, started_at, language)
           VALUES (:intent, :mail, :lease, :replay, :fingerprint, :at, :language)""",
        intent=intent_id,
        mail=mail,
        lease=lease_id,
        replay=replay,
        fingerprint=fingerprint,
        at=at,
        language=language,
    )


def _end(tx: Tx, attempt_id: int, outcome: Outcome, **details: str | int | None) -> bool:
    """False if the attempt has an outcome already, because its lease was recovered."""
    update = """UPDATE attempts SET outcome = :outcome, reason = :reason, code = :code, correlation = :correlation,
                                    ended_at = max(:now, started_at)
                WHERE id = :id AND outcome = 'submitting'"""
    return bool(tx.run(update, id=attempt_id, outcome=outcome, **{"reason": None, "correlation": None, **details}))


def accept(tx: Tx, attempt_id: int, intent_id: int, code: int | None, correlation: str | None) -> None:
    if not _end(tx, attempt_id, "accepted", code=code, correlation=correlation):
        resolutions.add_evidence(tx, attempt_id, "found", correlation)
        queue.wake(tx, intent_id)


def mark_not_sent(tx: Tx, attempt_id: int, intent_id: int, reason: Reason | None, code: int | None) -> None:
    if _end(tx, attempt_id, "not_sent", reason=reason, code=code):
        signup_cap.give_back(tx, attempt_id)
    else:
        resolutions.add_evidence(tx, attempt_id, "absent", None)
    queue.wake(tx, intent_id)


def mark_unknown(tx: Tx, attempt_id: int, intent_id: int, reason: Reason | None, code: int | None = None) -> None:
    _end(tx, attempt_id, "unknown", reason=reason, code=code)
    resolutions.settle_by_link(tx, intent_id)
    queue.wake(tx, intent_id)


def unknowns(tx: Tx, limit: int = -1, offset: int = 0, *, unsettled_only: bool = False) -> list[Attempt]:
    """The unsettled first, then the newest first."""
    chosen = f"""SELECT id FROM attempts WHERE outcome = 'unknown' {"AND settled = 0" if unsettled_only else ""}
                 ORDER BY settled, id DESC LIMIT :limit OFFSET :offset"""
    select = f"{SELECT_ATTEMPTS} WHERE id IN ({chosen}) ORDER BY settled, id DESC"
    return tx.rows(Attempt, select, limit=limit, offset=offset)


def reconsider(tx: Tx, attempt_id: int, intent_id: int, reason: Reason) -> None:
    """Other attempts have shown that this refusal meant something else. It stays not sent."""
    tx.run("UPDATE attempts SET reason = :reason WHERE id = :id AND outcome = 'not_sent'", id=attempt_id, reason=reason)
    queue.wake(tx, intent_id)


def last_accepted(tx: Tx) -> Attempt | None:
    accepted = "outcome <> 'submitting' AND outcome = 'accepted'"  # the first half lets SQLite use the index
    return tx.row(Attempt, f"{SELECT_ATTEMPTS} WHERE {accepted} ORDER BY started_at DESC, id DESC LIMIT 1")


def after(tx: Tx, attempt: Attempt | None) -> list[Attempt]:
    """Up to 1,000 that began after this one, the newest first."""
    select = f"{SELECT_ATTEMPTS} WHERE id > :id ORDER BY id DESC LIMIT 1000"
    return tx.rows(Attempt, select, id=attempt.id if attempt else 0)


def was_refused_before(tx: Tx, intent_id: int, mail: int, accepted: Attempt | None) -> bool:
    """This mail was refused, and other mail was accepted after that."""
    refused = """SELECT 1 FROM attempts
                 WHERE intent_id = :intent AND mail = :mail AND id < :accepted AND reason = 'policy'"""
    return bool(accepted and tx.value(refused, intent=intent_id, mail=mail, accepted=accepted.id))
