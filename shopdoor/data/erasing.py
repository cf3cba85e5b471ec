"""Erasing one person, from the tables and from the files."""

from shopdoor import rebuilding
from shopdoor.accounts import customers
from shopdoor.errors import Problem
from shopdoor.home import Home

READER_TIMEOUT = 15  # seconds


def erase_now(home: Home, email: str) -> bool:
    """For the command, which rebuilds the file at once. False if a long reader keeps old pages there for now."""
    with home.db.write() as tx:
        account = customers.by_address(tx, email)
        if account is None:
            raise Problem("No customer has that address. For an admin, use `shopdoor admin remove`.")
        customers.erase(tx, account)
    rebuilding.rebuild(home.db)
    return home.db.empty_wal(READER_TIMEOUT)


def erase(home: Home, account_id: int, admin_id: int | None = None) -> None:
    """For a page. It overwrites the row, and leaves the rebuild that removes any stale copy to the sender."""
    with home.db.write() as tx:
        if account := customers.by_id(tx, account_id):
            customers.erase(tx, account, admin_id)
    home.db.empty_wal(timeout=0.2)
