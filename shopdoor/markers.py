"""When something last happened to the database as a whole."""

from typing import Literal

from shopdoor.database import Database, Tx

Marker = Literal["rebuild_owed", "rebuilt"]


def read(tx: Tx, name: Marker) -> int | None:
    at: int | None = tx.value("SELECT at FROM markers WHERE name = :name", name=name)
    return at


def owe_rebuild(tx: Tx) -> None:
    """Call this when an address leaves the database. SQLite may keep a stale copy in the unused part of a page."""
    tx.run("INSERT INTO markers VALUES ('rebuild_owed', :now) ON CONFLICT DO NOTHING")


def rebuild(db: Database) -> None:
    """Write the file afresh. No other writer gets in before the debt is cleared, so no later erasure is forgotten."""
    with db.exclusive() as sqlite:
        sqlite.execute("VACUUM")
        sqlite.execute("DELETE FROM markers WHERE name = 'rebuild_owed'")
        sqlite.execute("REPLACE INTO markers VALUES ('rebuilt', ?)", [db.clock()])
