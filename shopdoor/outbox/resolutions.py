"""What later settled an unknown attempt. Resolutions stand beside the outcome and never overwrite it."""

from typing import Literal

from msgspec import Struct

from shopdoor.database import Tx

_UNSETTLED = "outcome = 'unknown' AND NOT settled"


class Resolution(Struct, frozen=True):
    attempt_id: int
    kind: str
    at: int
    admin_id: int | None
    admin: str | None  # their address
    correlation: str | None


def of_intent(tx: Tx, intent_id: int) -> list[Resolution]:
    select = """SELECT *, (SELECT email FROM admins WHERE id = admin_id) AS admin FROM resolutions
                WHERE attempt_id IN (SELECT id FROM attempts WHERE intent_id = :id) ORDER BY at"""
    return tx.rows(Resolution, select, id=intent_id)


def settle_by_link(tx: Tx, intent_id: int) -> int:
    """Apply what the link shows. Called whenever a link or an attempt changes, so it never lags."""
    return tx.run(
        f"""INSERT INTO resolutions (attempt_id, kind, at)
            SELECT attempts.id, CASE WHEN state = 'used' THEN 'link_used'
                                     WHEN opened_at > started_at THEN 'link_opened' ELSE 'expired' END, :now
            FROM attempts JOIN intents ON intents.id = intent_id
            WHERE intent_id = :intent AND {_UNSETTLED} AND (state <> 'active' OR opened_at > started_at)""",
        intent=intent_id,
    )


def add_evidence(tx: Tx, attempt_id: int, kind: Literal["found", "absent"], correlation: str | None) -> None:
    """The transport's own word on one attempt, which is worth keeping even if it comes late."""
    tx.run(
        """INSERT INTO resolutions (attempt_id, kind, at, correlation)
           SELECT id, :kind, :now, :correlation FROM attempts WHERE id = :attempt AND outcome = 'unknown'
           ON CONFLICT DO NOTHING""",
        attempt=attempt_id,
        kind=kind,
        correlation=correlation,
    )


def _settle(tx: Tx, intent_id: int, kind: str, admin_id: int | None = None, mail: int | None = None) -> None:
    tx.run(
        f"""INSERT INTO resolutions (attempt_id, kind, at, admin_id)
            SELECT id, :kind, :now, :admin FROM attempts
            WHERE intent_id = :intent AND {_UNSETTLED} AND mail = coalesce(:mail, mail)""",
        intent=intent_id,
        kind=kind,
        admin=admin_id,
        mail=mail,
    )


def mark_replayed(tx: Tx, intent_id: int, mail: int) -> None:
    _settle(tx, intent_id, "replayed", mail=mail)


def mark_resubmitted(tx: Tx, intent_id: int, admin_id: int | None = None) -> None:
    _settle(tx, intent_id, "resubmitted", admin_id)


def dismiss(tx: Tx, intent_id: int, admin_id: int) -> None:
    _settle(tx, intent_id, "dismissed", admin_id)
