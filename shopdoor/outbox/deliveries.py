"""What the transport later said of an accepted mail. It never alters an outcome or causes another submission."""

from typing import Literal

from msgspec import Struct

from shopdoor.database import Tx


class Delivery(Struct, frozen=True):
    attempt_id: int
    status: Literal["passed_on", "deferred", "bounced"]
    category: Literal["address", "mailbox_full", "blocked", "unreachable", "other"] | None  # None if passed on
    code: str | None  # such as 5.1.1, or the provider's number
    at: int


def of_intent(tx: Tx, intent_id: int) -> list[Delivery]:
    select = "SELECT * FROM deliveries WHERE attempt_id IN (SELECT id FROM attempts WHERE intent_id = :id)"
    return tx.rows(Delivery, select, id=intent_id)
