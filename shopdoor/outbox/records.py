"""What the admin pages need to know of the outbox, beyond an intent's history."""

from msgspec import Struct

from shopdoor.database import Tx
from shopdoor.outbox.rows import Intent


class Evidence(Struct, frozen=True):
    """A resolution, with the address of the admin who made it."""

    attempt_id: int
    kind: str
    at: int
    admin_id: int | None
    admin: str | None


def evidence(tx: Tx, intent_id: int) -> list[Evidence]:
    select = """SELECT *, (SELECT email FROM admins WHERE id = admin_id) AS admin FROM resolutions
                WHERE attempt_id IN (SELECT id FROM attempts WHERE intent_id = :id) ORDER BY at"""
    return tx.rows(Evidence, select, id=intent_id)


def intent_of(tx: Tx, attempt_id: int) -> Intent | None:
    select = "SELECT * FROM intents WHERE id = (SELECT intent_id FROM attempts WHERE id = :id)"
    return tx.row(Intent, select, id=attempt_id)


def address_changes_since(tx: Tx, intent: Intent) -> int:
    """Each change makes one notice, and ids keep their order when the clock steps back. A notice counts itself."""
    count = "SELECT count(*) FROM intents WHERE account_id = :account AND purpose = 'move_notice' AND id >= :id"
    return int(tx.value(count, account=intent.account_id, id=intent.id))
