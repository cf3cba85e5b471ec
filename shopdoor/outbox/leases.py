"""A lease is the one time-limited claim that a sender run holds."""

from shopdoor import audit
from shopdoor.clock import SECOND
from shopdoor.database import Tx
from shopdoor.outbox import attempts
from shopdoor.transports.contract import Reason, Result

MOST_LIVE = 3
_LIVE = "state = 'held' AND expires_at > :now"


class Lease:
    def __init__(self, seconds: int) -> None:
        self.duration = seconds * SECOND
        self.id = self.expires_at = 0

    def take(self, tx: Tx) -> bool:
        """False if enough runs are alive already."""
        if tx.value(f"SELECT count(*) FROM leases WHERE {_LIVE}") < MOST_LIVE:
            self.expires_at = tx.now + self.duration
            insert = "INSERT INTO leases (started_at, seen_at, expires_at) VALUES (:now, :now, :end)"
            self.id = tx.insert(insert, end=self.expires_at)
        return bool(self.id)

    def renew(self, tx: Tx) -> int:
        """Return the new expiry, which holds once it is committed. An expired lease stays expired."""
        update = f"UPDATE leases SET seen_at = :now, expires_at = :end WHERE id = :id AND {_LIVE}"
        return tx.now + self.duration if tx.run(update, id=self.id, end=tx.now + self.duration) else 0

    def has_successor(self, tx: Tx) -> bool:
        return bool(tx.value(f"SELECT 1 FROM leases WHERE {_LIVE} AND id > :id", id=self.id))

    def release(self, tx: Tx) -> None:
        """A lease that still has an attempt in flight is left to expire, which makes that attempt unknown."""
        update = f"""UPDATE leases SET state = 'released', seen_at = :now WHERE id = :id AND {_LIVE}
                     AND NOT EXISTS (SELECT 1 FROM attempts WHERE outcome = 'submitting' AND lease_id = :id)"""
        tx.run(update, id=self.id)


def expired(tx: Tx) -> list[int]:
    return tx.column("SELECT id FROM leases WHERE state = 'held' AND expires_at <= :now")


def recover(tx: Tx, lease_id: int) -> None:
    """Nobody knows how far the run got, so all that it had in flight is unknown."""
    if tx.run("UPDATE leases SET state = 'recovered' WHERE id = :id AND state = 'held'", id=lease_id):
        for attempt in attempts.select(tx, "outcome = 'submitting' AND lease_id = :id", id=lease_id):
            attempts.end(tx, attempt.id, attempt.intent_id, Result("unknown", Reason.CRASH))
        audit.record(tx, audit.Event.lease_recovered)


def end_all(tx: Tx) -> None:
    for lease_id in tx.column("SELECT DISTINCT lease_id FROM attempts WHERE outcome = 'submitting'"):
        recover(tx, lease_id)
    tx.run("UPDATE leases SET state = 'released' WHERE state = 'held'")


def last_seen(tx: Tx) -> int | None:
    """The latest sign of life of any run."""
    recent = "SELECT max(seen_at) FROM leases WHERE state = 'held' OR id > (SELECT max(id) FROM leases) - :live"
    at: int | None = tx.value(recent, live=MOST_LIVE)
    return at
