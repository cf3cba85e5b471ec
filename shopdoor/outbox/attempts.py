"""An attempt is one submission of a mail. What is learnt of it later stands beside its outcome, and never alters it."""

from typing import Literal

from msgspec import Struct

from shopdoor import audit
from shopdoor.audit import Event
from shopdoor.database import Tx
from shopdoor.outbox import queue
from shopdoor.outbox.rows import Attempt, Intent
from shopdoor.transports.contract import BounceCategory, DeliveryReport, DeliveryStatus, Result

ACCEPTED = "outcome <> 'submitting' AND outcome = 'accepted'"  # the first half lets SQLite use the index
_UNSETTLED = "outcome = 'unknown' AND settled = 0"


class Resolution(Struct, frozen=True):
    attempt_id: int
    kind: str
    at: int
    admin_id: int | None
    admin: str | None  # their address
    correlation: str | None


class Delivery(Struct, frozen=True):
    attempt_id: int
    status: DeliveryStatus
    category: BounceCategory | None  # None if passed on
    code: str | None  # such as 5.1.1, or the provider's number
    at: int


def select(tx: Tx, where: str, **values: object) -> list[Attempt]:
    own = "FROM resolutions WHERE attempt_id = attempts.id"
    columns = f"""id, intent_id, mail, lease_id, replay, fingerprint, started_at, outcome, reason, code, language,
        coalesce(ended_at, started_at) AS ended_at,
        coalesce(correlation, (SELECT max(correlation) {own})) AS correlation,
        iif(settled, (SELECT group_concat(kind, ' ') {own}), '') AS resolution_kinds,
        settled AND EXISTS (SELECT 1 {own} AND kind = 'resubmitted' AND admin_id NOT NULL) AS resubmitted_by_admin"""
    return tx.rows(Attempt, f"SELECT {columns} FROM attempts WHERE {where}", **values)


def of_intent(tx: Tx, intent_id: int) -> list[Attempt]:
    return select(tx, "intent_id = :id ORDER BY id", id=intent_id)


def unknowns(tx: Tx, limit: int, offset: int = 0) -> list[Attempt]:
    """The unsettled first, then the newest first."""
    return select(tx, "outcome = 'unknown' ORDER BY settled, id DESC LIMIT :n OFFSET :skip", n=limit, skip=offset)


def resolutions_of(tx: Tx, intent_id: int) -> list[Resolution]:
    select = """SELECT *, (SELECT email FROM admins WHERE id = admin_id) AS admin FROM resolutions
                WHERE attempt_id IN (SELECT id FROM attempts WHERE intent_id = :id) ORDER BY at"""
    return tx.rows(Resolution, select, id=intent_id)


def begin(
    tx: Tx, intent: Intent, mail: int, lease_id: int, language: str | None, replay: bool, fingerprint: bytes | None
) -> int:
    """Commit this before anything goes to the transport."""
    queue.schedule(tx, intent.id, None)
    insert = """INSERT INTO attempts (intent_id, mail, lease_id, replay, fingerprint, started_at, language)
                VALUES (:intent, :mail, :lease, :replay, :fingerprint, :at, :language)"""
    values = {"intent": intent.id, "lease": lease_id, "at": intent.start_time(tx.now)}
    return tx.insert(insert, mail=mail, replay=replay, fingerprint=fingerprint, language=language, **values)


def count_against_caps(tx: Tx, attempt_id: int, recipient_key: bytes, *, signup: bool) -> None:
    tx.run("INSERT INTO link_mails VALUES (:id, :key, :signup, :now)", id=attempt_id, key=recipient_key, signup=signup)


def end(tx: Tx, attempt_id: int, intent_id: int, result: Result) -> None:
    """If its lease was recovered meanwhile, the attempt is unknown already, and the result is evidence about it."""
    update = """UPDATE attempts SET outcome = :outcome, reason = :reason, code = :code, correlation = :correlation,
                                    ended_at = max(:now, started_at)
                WHERE id = :id AND outcome = 'submitting'"""
    in_time = tx.run(update, id=attempt_id, **result._asdict())
    if result.outcome == "unknown":
        settle_by_link(tx, intent_id)
    elif not in_time:
        add_evidence(tx, attempt_id, "found" if result.outcome == "accepted" else "absent", result.correlation)
    elif result.outcome == "not_sent":
        tx.run("DELETE FROM link_mails WHERE attempt_id = :id", id=attempt_id)
    if result.outcome != "accepted" or not in_time:
        queue.wake(tx, intent_id)


def settle_by_link(tx: Tx, intent_id: int) -> int:
    """Apply what the link shows. Called whenever a link or an attempt changes, so it never lags."""
    insert = f"""INSERT INTO resolutions (attempt_id, kind, at)
                 SELECT attempts.id, CASE WHEN state = 'used' THEN 'link_used'
                                          WHEN opened_at > started_at THEN 'link_opened' ELSE 'expired' END, :now
                 FROM attempts JOIN intents ON intents.id = intent_id
                 WHERE intent_id = :intent AND +{_UNSETTLED} AND (state <> 'active' OR opened_at > started_at)"""
    return tx.run(insert, intent=intent_id)


def add_evidence(tx: Tx, attempt_id: int, kind: Literal["found", "absent"], correlation: str | None) -> None:
    """The transport's own word on one attempt, which is worth keeping even if it comes late."""
    insert = """INSERT INTO resolutions (attempt_id, kind, at, correlation)
                SELECT id, :kind, :now, :correlation FROM attempts WHERE id = :attempt AND outcome = 'unknown'
                ON CONFLICT DO NOTHING"""
    tx.run(insert, attempt=attempt_id, kind=kind, correlation=correlation)


def settle(
    tx: Tx,
    intent_id: int,
    kind: Literal["replayed", "resubmitted", "dismissed"],
    admin_id: int | None = None,
    mail: int | None = None,
) -> None:
    insert = f"""INSERT INTO resolutions (attempt_id, kind, at, admin_id) SELECT id, :kind, :now, :admin FROM attempts
                 WHERE intent_id = :intent AND +{_UNSETTLED} AND mail = coalesce(:mail, mail)"""
    tx.run(insert, intent=intent_id, kind=kind, admin=admin_id, mail=mail)


def decide(tx: Tx, attempt_id: int, admin_id: int, *, send_again: bool) -> bool:
    """An admin's word on an unsettled unknown. A second click finds it settled, and does nothing."""
    select = f"""SELECT intents.* FROM attempts JOIN intents ON intents.id = intent_id
                 WHERE attempts.id = :id AND {_UNSETTLED} AND expires_at > :now"""
    if intent := tx.row(Intent, select, id=attempt_id):
        settle(tx, intent.id, "resubmitted" if send_again else "dismissed", admin_id)
        queue.schedule(tx, intent.id, tx.now)
        event = Event.resubmitted if send_again else Event.dismissed
        audit.record(tx, event, intent.account_id, intent_id=intent.id, admin_id=admin_id)
    return intent is not None


def record_delivery(tx: Tx, report: DeliveryReport) -> None:
    """It never causes another submission. A repeated report keeps its first time."""
    upsert = """INSERT INTO deliveries SELECT id, :status, :category, :code, :now FROM attempts WHERE id = :attempt_id
                ON CONFLICT DO UPDATE SET status = :status, category = :category, code = :code,
                                          at = iif(status = :status, at, :now)"""
    tx.run(upsert, **report._asdict())
