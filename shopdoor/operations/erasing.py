"""Erasing one person, from the tables and from the files."""

from shopdoor.accounts import customers
from shopdoor.home import Home


def erase(home: Home, email: str, admin_id: int | None = None, *, patience: float = 2) -> bool | None:
    """None if nothing is held. False if a long reader keeps the WAL from being emptied; the sender then does it."""
    with home.db.write() as tx:
        account = customers.by_address(tx, email)
        if account is None:
            return None
        customers.erase(tx, account, admin_id)
    return home.db.scrub([account.email], patience)
