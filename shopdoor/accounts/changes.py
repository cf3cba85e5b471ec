"""What has changed in an account that the shop must follow."""

from typing import Literal

from shopdoor.database import Tx

Change = Literal["address_changed", "disabled", "enabled", "erased"]


def record(tx: Tx, account_id: int, event: Change) -> None:
    tx.run(
        """INSERT INTO changes (public_id, external_id, event, at)
           SELECT public_id, external_id, :event, :now FROM accounts WHERE id = :id""",
        id=account_id,
        event=event,
    )


def purge(tx: Tx, before: int, limit: int) -> int:
    oldest = "SELECT id FROM (SELECT id, at FROM changes ORDER BY id LIMIT :limit) WHERE at < :before"
    return tx.run(f"DELETE FROM changes WHERE id IN ({oldest})", limit=limit, before=before)
