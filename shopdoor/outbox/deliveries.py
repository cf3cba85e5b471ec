"""What the transport later said of an accepted mail. It never alters an outcome or causes another submission."""

from msgspec import Struct

from shopdoor.database import Tx
from shopdoor.outbox.rows import SELECT_ATTEMPTS, Attempt
from shopdoor.transports.contract import BounceCategory, DeliveryStatus


class Delivery(Struct, frozen=True):
    attempt_id: int
    status: DeliveryStatus
    category: BounceCategory | None  # None if passed on
    code: str | None  # such as 5.1.1, or the provider's number
    at: int


def of_intent(tx: Tx, intent_id: int) -> list[Delivery]:
    select = "SELECT * FROM deliveries WHERE attempt_id IN (SELECT id FROM attempts WHERE intent_id = :id)"
    return tx.rows(Delivery, select, id=intent_id)


def awaited(tx: Tx, since: int, limit: int) -> list[Attempt]:
    """The newest attempts that the transport took, and of which it has not said its last word."""
    taken = """outcome <> 'submitting' AND outcome = :outcome AND started_at > :since AND NOT EXISTS
               (SELECT 1 FROM deliveries WHERE attempt_id = attempts.id AND status <> 'deferred')"""
    select = f"{SELECT_ATTEMPTS} WHERE {taken} ORDER BY started_at DESC LIMIT :limit"
    accepted, unknown = (
        tx.rows(Attempt, select, outcome=outcome, since=since, limit=limit) for outcome in ("accepted", "unknown")
    )
    return accepted + [attempt for attempt in unknown if attempt.correlation]


def record(tx: Tx, attempt_id: int, status: DeliveryStatus, category: BounceCategory | None, code: str | None) -> None:
    """A repeated report keeps its first time."""
    tx.run(
        """INSERT INTO deliveries SELECT id, :status, :category, :code, :now FROM attempts WHERE id = :id
           ON CONFLICT DO UPDATE SET status = :status, category = :category, code = :code,
                                     at = iif(status = :status, at, :now)""",
        id=attempt_id,
        status=status,
        category=category,
        code=code,
    )


def of_recent_mail(tx: Tx, since: int, limit: int) -> list[Delivery | None]:
    """One entry for each of the newest accepted attempts."""
    ids = tx.column(
        """SELECT id FROM attempts WHERE outcome <> 'submitting' AND outcome = 'accepted' AND started_at > :since
           ORDER BY started_at DESC LIMIT :limit""",
        since=since,
        limit=limit,
    )
    return [tx.row(Delivery, "SELECT * FROM deliveries WHERE attempt_id = :id", id=each) for each in ids]
