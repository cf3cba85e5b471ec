"""An attempt is one submission of a mail. It shows that a submission began, not that a mail arrived."""

from shopdoor.clock import HOUR
from shopdoor.database import Tx
from shopdoor.outbox import intents, resolutions


def begin(
    tx: Tx,
    intent_id: int,
    mail: int,
    lease_id: int,
    started_at: int,
    *,
    replay: bool,
    fingerprint: bytes | None,
) -> int:
    """Commit this before anything goes to the transport."""
    return tx.insert(
        """INSERT INTO attempts (intent_id, mail, lease_id, replay, fingerprint, started_at)
           VALUES (:intent, :mail, :lease, :replay, :fingerprint, :started)""",
        intent=intent_id,
        mail=mail,
        lease=lease_id,
        replay=replay,
        fingerprint=fingerprint,
        started=started_at,
    )


def _end(tx: Tx, attempt_id: int, outcome: str, reason: str | None, code: int | None, correlation: str | None) -> bool:
    """False if the attempt has an outcome already, because its lease was recovered."""
    return bool(
        tx.run(
            """UPDATE attempts SET outcome = :outcome, reason = :reason, code = :code, correlation = :correlation,
                                   ended_at = max(:now, started_at)
               WHERE id = :id AND outcome = 'submitting'""",
            id=attempt_id,
            outcome=outcome,
            reason=reason,
            code=code,
            correlation=correlation,
        )
    )


def accept(tx: Tx, attempt_id: int, intent_id: int, code: int | None, correlation: str | None) -> None:
    if not _end(tx, attempt_id, "accepted", None, code, correlation):
        resolutions.add_evidence(tx, attempt_id, "found", correlation)
        intents.wake(tx, intent_id)


def mark_not_sent(tx: Tx, attempt_id: int, intent_id: int, reason: str | None, code: int | None) -> None:
    if _end(tx, attempt_id, "not_sent", reason, code, None):
        tx.run("DELETE FROM signup_mails WHERE attempt_id = :id", id=attempt_id)
    else:
        resolutions.add_evidence(tx, attempt_id, "absent", None)
    intents.wake(tx, intent_id)


def mark_unknown(tx: Tx, attempt_id: int, intent_id: int, reason: str | None, code: int | None = None) -> None:
    _end(tx, attempt_id, "unknown", reason, code, None)
    resolutions.settle_by_link(tx, intent_id)
    intents.wake(tx, intent_id)


def overtaken(tx: Tx, intent_id: int) -> bool:
    """Other mail has been accepted since this intent's was first refused, so the fault is not the whole shop's."""
    return bool(
        tx.one(
            """SELECT 1 FROM (SELECT outcome FROM attempts WHERE id >
                   (SELECT min(id) FROM attempts WHERE intent_id = :intent AND outcome = 'not_sent') LIMIT 200)
               WHERE outcome = 'accepted'""",
            intent=intent_id,
        )
    )


def count_signup_mail(tx: Tx, attempt_id: int) -> None:
    tx.run("INSERT INTO signup_mails VALUES (:id, :now)", id=attempt_id)


def signup_mails_in_last_hour(tx: Tx) -> int:
    # Rows leave oldest first, so only the stale few at the start need reading.
    return int(
        tx.value(
            """SELECT (SELECT count(*) FROM signup_mails) - count(*) FROM signup_mails
               WHERE attempt_id < coalesce((SELECT min(attempt_id) FROM signup_mails WHERE at > :since), 9e18)""",
            since=tx.now - HOUR,
        )
    )
