"""When something last happened to the database as a whole."""

from typing import Literal

from shopdoor.clock import HOUR, is_future
from shopdoor.database import Database, Tx

Marker = Literal["rebuild_owed", "rebuilt", "clock_seen", "clock_trusted"]


def read(tx: Tx, name: Marker) -> int | None:
    at: int | None = tx.value("SELECT at FROM markers WHERE name = :name", name=name)
    return at


def trusted_time(tx: Tx) -> int:
    """A time that the clock showed at least an hour before now. A clock that jumps ahead for less never moves it."""
    seen, trusted = read(tx, "clock_seen"), read(tx, "clock_trusted") or 0
    if seen is None or is_future(seen, tx.now) or seen <= tx.now - HOUR:
        trusted = seen if seen and seen < tx.now else min(trusted, tx.now)
        tx.run("REPLACE INTO markers VALUES ('clock_seen', :now), ('clock_trusted', :trusted)", trusted=trusted)
    return trusted


def owe_rebuild(tx: Tx) -> None:
    """Call this when an address leaves the database. SQLite may keep a stale copy in the unused part of a page."""
    tx.run("INSERT INTO markers VALUES ('rebuild_owed', :now) ON CONFLICT DO NOTHING")


def rebuild(db: Database) -> None:
    """Write the file afresh. No other writer gets in before the debt is cleared, so no later erasure is forgotten."""
    with db.exclusive() as sqlite:
        sqlite.execute("VACUUM")
        sqlite.execute("DELETE FROM markers WHERE name = 'rebuild_owed'")
        sqlite.execute("REPLACE INTO markers VALUES ('rebuilt', ?)", [db.clock()])
