"""Writing the database file afresh. SQLite may keep a stale copy of a deleted address in the unused part of a page."""

from shopdoor import audit, markers
from shopdoor.clock import HOUR, MINUTE
from shopdoor.database import Database, Tx


def owe(tx: Tx) -> None:
    """Call this when an address leaves the database."""
    tx.run("INSERT INTO markers VALUES ('rebuild_owed', :now) ON CONFLICT DO NOTHING")


def is_due(tx: Tx) -> bool:
    """Forms wait for a rebuild. So it takes a quiet moment, at most twice a day, unless a day would pass without."""
    owed_since = markers.read(tx, "rebuild_owed")
    if owed_since is None:
        return False
    quiet = all(latest.at < tx.now - 5 * MINUTE for latest in audit.select(tx, "true", 1))
    rested = abs(tx.now - (markers.read(tx, "rebuilt") or 0)) >= 12 * HOUR
    return (quiet and rested) or abs(tx.now - owed_since) >= 23 * HOUR


def rebuild(db: Database) -> None:
    """No other writer gets in before the debt is cleared, so no later erasure is forgotten."""
    with db.exclusive() as sqlite:
        sqlite.execute("VACUUM")
        sqlite.execute("DELETE FROM markers WHERE name = 'rebuild_owed'")
        sqlite.execute("REPLACE INTO markers VALUES ('rebuilt', ?)", [db.clock()])
