"""An attempt is one submission of a mail. It shows that a submission began, not that a mail arrived."""

from shopdoor.clock import HOUR
from shopdoor.database import Tx
from shopdoor.outbox import queue, resolutions
from shopdoor.outbox.rows import SELECT_ATTEMPTS, Attempt, Outcome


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
    return tx.execute(
        """INSERT INTO attempts (intent_id, mail, lease_id, replay, fingerprint, started_at, language)
           VALUES (:intent, :mail, :lease, :replay, :fingerprint, :at, :language)""",
        intent=intent_id,
        mail=mail,
        lease=lease_id,
        replay=replay,
        fingerprint=fingerprint,
        at=at,
        language=language,
    ).lastrowid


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


def mark_not_sent(tx: Tx, attempt_id: int, intent_id: int, reason: str | None, code: int | None) -> None:
    if _end(tx, attempt_id, "not_sent", reason=reason, code=code):
        tx.run("DELETE FROM signup_mails WHERE attempt_id = :id", id=attempt_id)
    else:
        resolutions.add_evidence(tx, attempt_id, "absent", None)
    queue.wake(tx, intent_id)


def mark_unknown(tx: Tx, attempt_id: int, intent_id: int, reason: str | None, code: int | None = None) -> None:
    _end(tx, attempt_id, "unknown", reason=reason, code=code)
    resolutions.settle_by_link(tx, intent_id)
    queue.wake(tx, intent_id)


def unknowns(tx: Tx, limit: int = -1, offset: int = 0, *, unsettled_only: bool = False) -> list[Attempt]:
    """The unsettled first, then the newest first."""
    chosen = f"""SELECT id FROM attempts WHERE outcome = 'unknown' {"AND settled = 0" if unsettled_only else ""}
                 ORDER BY settled, id DESC LIMIT :limit OFFSET :offset"""
    select = f"{SELECT_ATTEMPTS} WHERE id IN ({chosen}) ORDER BY settled, id DESC"
    return tx.rows(Attempt, select, limit=limit, offset=offset)


def latest(tx: Tx, limit: int) -> list[Attempt]:
    """Those with an outcome, the newest first."""
    return tx.rows(Attempt, f"{SELECT_ATTEMPTS} WHERE +outcome <> 'submitting' ORDER BY id DESC LIMIT :n", n=limit)


def overtaken(tx: Tx, intent_id: int) -> bool:
    """Other mail has been accepted since this intent's was first refused, so the fault is not the whole shop's."""
    first_refusal = "SELECT min(id) FROM attempts WHERE intent_id = :intent AND outcome = 'not_sent'"
    since = tx.column(f"SELECT outcome FROM attempts WHERE id > ({first_refusal}) LIMIT 200", intent=intent_id)
    return "accepted" in since


def count_signup_mail(tx: Tx, attempt_id: int) -> None:
    tx.run("INSERT INTO signup_mails VALUES (:id, :now)", id=attempt_id)


def signup_mails_in_last_hour(tx: Tx) -> int:
    return int(tx.value("SELECT count(*) FROM signup_mails WHERE at > :since", since=tx.now - HOUR))


def purge_signup_mails(tx: Tx) -> None:
    tx.run("DELETE FROM signup_mails WHERE at <= :since", since=tx.now - HOUR)
