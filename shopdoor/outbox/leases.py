"""A lease is the one time-limited claim that a sender run holds."""

from msgspec import Struct

from shopdoor import audit
from shopdoor.clock import SLACK
from shopdoor.database import Tx
from shopdoor.outbox import attempts
from shopdoor.transports.contract import Reason

MOST_LIVE = 3


class Lease(Struct, frozen=True):
    started_at: int
    seen_at: int
    outstanding: int


def take(tx: Tx, duration: int, outstanding: int) -> int | None:
    """None if enough runs are alive already."""
    if tx.value("SELECT count(*) FROM leases WHERE state = 'held' AND expires_at > :now") >= MOST_LIVE:
        return None
    return tx.insert(
        """INSERT INTO leases (started_at, seen_at, expires_at, outstanding)
           VALUES (:now, :now, :now + :duration, :outstanding)""",
        duration=duration,
        outstanding=outstanding,
    )


def renew(tx: Tx, lease_id: int, duration: int) -> bool:
    """An expired lease stays expired. A clock that steps back shortens nothing."""
    update = """UPDATE leases SET seen_at = :now, expires_at = max(expires_at, :now + :duration)
                WHERE id = :id AND state = 'held' AND expires_at > :now"""
    return bool(tx.run(update, id=lease_id, duration=duration))


def has_successor(tx: Tx, lease_id: int) -> bool:
    return bool(tx.value("SELECT 1 FROM leases WHERE state = 'held' AND expires_at > :now AND id > :id", id=lease_id))


def release(tx: Tx, lease_id: int) -> None:
    """A lease that still has an attempt in flight is left to expire, which makes that attempt unknown."""
    tx.run(
        """UPDATE leases SET state = 'released', seen_at = :now
           WHERE id = :id AND state = 'held' AND expires_at > :now
             AND NOT EXISTS (SELECT 1 FROM attempts WHERE outcome = 'submitting' AND lease_id = :id)""",
        id=lease_id,
    )


def expired(tx: Tx) -> list[int]:
    return tx.column("SELECT id FROM leases WHERE state = 'held' AND expires_at <= :now")


def recover(tx: Tx, lease_id: int) -> None:
    """Nobody knows how far the run got, so all that it had in flight is unknown."""
    if tx.run("UPDATE leases SET state = 'recovered' WHERE id = :id AND state = 'held'", id=lease_id):
        in_flight = "SELECT id, intent_id FROM attempts WHERE outcome = 'submitting' AND lease_id = :id"
        for attempt_id, intent_id in list(tx.tuples(in_flight, id=lease_id)):
            attempts.mark_unknown(tx, attempt_id, intent_id, Reason.CRASH)
        audit.record(tx, audit.Event.lease_recovered)


def end_all(tx: Tx) -> None:
    for lease_id in tx.column("SELECT DISTINCT lease_id FROM attempts WHERE outcome = 'submitting'"):
        recover(tx, lease_id)
    tx.run("UPDATE leases SET state = 'released' WHERE state = 'held'")


def latest(tx: Tx, limit: int) -> list[Lease]:
    """The newest and any older ones that are still held, oldest first. None from a clock that ran ahead."""
    newest = f"SELECT id FROM leases WHERE seen_at <= :now + {SLACK} ORDER BY id DESC LIMIT :limit"
    held = f"SELECT id FROM leases WHERE state = 'held' AND seen_at <= :now + {SLACK}"
    return tx.rows(Lease, f"SELECT * FROM leases WHERE id IN ({newest}) OR id IN ({held}) ORDER BY id", limit=limit)


def purge(tx: Tx, ended_before: int, limit: int) -> int:
    ended = "SELECT id FROM leases WHERE state IN ('released', 'recovered') AND expires_at < :before LIMIT :limit"
    return tx.run(f"DELETE FROM leases WHERE id IN ({ended})", before=ended_before, limit=limit)
