"""What has changed in an account that the shop must follow."""

import re
from typing import Literal

from msgspec import Struct

from shopdoor.database import Tx
from shopdoor.errors import Problem

Event = Literal["address_changed", "disabled", "enabled", "erased"]
PAGE = 100


class Change(Struct, frozen=True):
    id: str  # the account's public id
    external_id: str | None
    event: Event
    email: str | None  # the present one


class StaleCursor(Exception):
    """Changes after it may be missing."""


def record(tx: Tx, account_id: int, event: Event) -> None:
    tx.run(
        """INSERT INTO changes (public_id, external_id, event, at)
           SELECT public_id, external_id, :event, :now FROM accounts WHERE id = :id""",
        id=account_id,
        event=event,
    )


def page_after(tx: Tx, cursor: str) -> dict[str, object]:
    """A cursor is the time of the last restore and the number of the last change read. Empty means the oldest kept."""
    restored_at = tx.value("SELECT at FROM audit WHERE event = 'restored' ORDER BY id DESC LIMIT 1") or 0
    newest = tx.value("SELECT seq FROM sqlite_sequence WHERE name = 'changes'") or 0
    purged = tx.value("SELECT coalesce(min(id) - 1, :newest) FROM changes", newest=newest)
    parts = re.fullmatch(r"(\d{1,18})-(\d{1,18})", cursor or f"{restored_at}-{purged}", re.A)
    if parts is None:
        raise Problem("This is not a cursor.")
    after = int(parts[2])
    if restored_at not in (0, int(parts[1])) or after > newest:
        raise StaleCursor("This cursor is from before a restore.")
    if after < purged:
        raise StaleCursor("This cursor is too old.")
    rows = list(
        tx.tuples(
            """SELECT changes.id, public_id, changes.external_id, event, email
               FROM changes LEFT JOIN accounts USING (public_id)
               WHERE changes.id > :after ORDER BY changes.id LIMIT :limit""",
            after=after,
            limit=PAGE,
        )
    )
    last = rows[-1][0] if len(rows) == PAGE else newest
    return {"changes": [Change(*row[1:]) for row in rows], "next": f"{restored_at}-{last}"}


def purge(tx: Tx, before: int, limit: int) -> int:
    oldest = "SELECT id FROM (SELECT id, at FROM changes ORDER BY id LIMIT :limit) WHERE at < :before"
    return tx.run(f"DELETE FROM changes WHERE id IN ({oldest})", limit=limit, before=before)
