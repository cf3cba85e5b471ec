"""Erasing one person, from the tables and from the files."""

from threading import Thread

from shopdoor.accounts import customers
from shopdoor.database import DatabaseProblem
from shopdoor.errors import Problem
from shopdoor.home import Home
from shopdoor.logs import log

_PATIENCE = 15  # seconds to wait for a reader that keeps the WAL from being emptied


def erase(home: Home, email: str) -> bool:
    """False if a long reader is in the way. The sender then empties the WAL."""
    stored = _delete(home, email, None)
    if stored is None:
        raise Problem("No customer has that address. For an admin, use `shopdoor admin remove`.")
    return _scrub(home, stored)


def erase_promptly(home: Home, email: str, admin_id: int | None = None) -> None:
    """For a page, which should not wait while a large file is searched."""

    def finish(stored: str) -> None:
        try:
            _scrub(home, stored)
        except DatabaseProblem as problem:
            log.error("scrub_failed %s", problem)

    if stored := _delete(home, email, admin_id):
        home.db.empty_wal(patience=0.2)
        Thread(target=finish, args=[stored]).start()


def _delete(home: Home, email: str, admin_id: int | None) -> str | None:
    with home.db.write() as tx:
        account = customers.by_address(tx, email)
        if account:
            customers.erase(tx, account, admin_id)
    return account.email if account else None


def _scrub(home: Home, email: str) -> bool:
    if not home.db.empty_wal(_PATIENCE):
        return False
    found = home.db.occurrences([email])
    return not found or found <= _within_others(home, email) or home.db.rebuild(_PATIENCE)


def _within_others(home: Home, email: str) -> int:
    """How often the file rightly holds it, as in joann@ for ann@: once in the row, and once in the index."""
    with home.db.read() as tx:
        return 2 * sum(
            tx.value(f"SELECT count(*) FROM {table} WHERE instr(email, :email)", email=email)
            for table in ("accounts", "admins")
        )
