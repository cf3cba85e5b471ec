"""Changes to a customer's account. The caller commits."""

import hmac
import secrets
from collections.abc import Callable, Iterable

from shopdoor import audit
from shopdoor.accounts import changes, signins
from shopdoor.accounts.rows import Account
from shopdoor.audit import Event
from shopdoor.database import Tx
from shopdoor.errors import Problem
from shopdoor.home import Home
from shopdoor.outbox import intents
from shopdoor.outbox.rows import Purpose

READER_TIMEOUT = 15  # seconds
_SALT = 16  # bytes


def by_address(tx: Tx, email: str) -> Account | None:
    """Strangers included."""
    return tx.row(Account, "SELECT * FROM accounts WHERE email = :email", email=email)


def by_id(tx: Tx, account_id: int | None) -> Account | None:
    return tx.row(Account, "SELECT * FROM accounts WHERE id = :id AND state <> 'stranger'", id=account_id)


def by_public_id(tx: Tx, public_id: str) -> Account | None:
    return tx.row(Account, "SELECT * FROM accounts WHERE public_id = :id", id=public_id)


def is_taken(tx: Tx, email: str) -> bool:
    return (holder := by_address(tx, email)) is not None and holder.state in ("active", "disabled")


def end_access(tx: Tx, account_id: int) -> None:
    intents.revoke_links(tx, account_id)
    signins.end_all(tx, account_id)


def set_password(tx: Tx, account_id: int, password_hash: str) -> None:
    signins.store_hash(tx, account_id, password_hash)
    end_access(tx, account_id)


def change_password(tx: Tx, home: Home, account: Account, password_hash: str, language: str | None) -> str:
    """Return a fresh sign-in for the browser that made the change; all others end."""
    set_password(tx, account.id, password_hash)
    intents.notify(tx, home, account.id, Purpose.PASSWORD_NOTICE, account.email, language)
    audit.record(tx, Event.password_changed, account.id)
    return signins.start(tx, home.keys, account_id=account.id)


def change_address(tx: Tx, home: Home, account: Account, new_email: str, language: str | None) -> None:
    """The caller has checked that no customer has it. An unconfirmed signup for it gives way."""
    if unconfirmed := by_address(tx, new_email):
        remove(tx, unconfirmed.id)
    tx.run("UPDATE accounts SET email = :email WHERE id = :id", id=account.id, email=new_email)
    tx.request_rebuild()
    remember_former_address(tx, account.email)
    changes.record(tx, account.id, "address_changed")
    intents.revoke_links(tx, account.id)
    intents.notify(tx, home, account.id, Purpose.ADDRESS_NOTICE, account.email, language)


def end_links_and_signins(tx: Tx, account_id: int, admin_id: int) -> None:
    end_access(tx, account_id)
    audit.record(tx, Event.access_ended, account_id, admin_id=admin_id)


def disable(tx: Tx, account_id: int, admin_id: int | None = None) -> None:
    if tx.run("UPDATE accounts SET state = 'disabled' WHERE id = :id AND state <> 'disabled'", id=account_id):
        end_access(tx, account_id)
        changes.record(tx, account_id, "disabled")
        audit.record(tx, Event.disabled, account_id, admin_id=admin_id)


def enable(tx: Tx, account_id: int, admin_id: int) -> None:
    if tx.run(
        """UPDATE accounts SET state = iif(email_verified OR imported, 'active', 'unconfirmed'),
                               asked_at = :now  -- or an old unconfirmed account would be cleared away at once
           WHERE id = :id AND state = 'disabled'""",
        id=account_id,
    ):
        end_access(tx, account_id)
        changes.record(tx, account_id, "enabled")
        audit.record(tx, Event.enabled, account_id, admin_id=admin_id)


def remove(tx: Tx, account_id: int) -> None:
    """Delete the account and stop its mail. Its attempts and audit events stay, and hold no address."""
    intents.revoke_account(tx, account_id)
    tx.run("DELETE FROM accounts WHERE id = :id", id=account_id)
    tx.request_rebuild()


def forget_unconfirmed(tx: Tx, asked_before: int, limit: int) -> int:
    stale = tx.rows(
        Account,
        f"""SELECT * FROM accounts WHERE (state IN ('stranger', 'unconfirmed')) = 1
              AND created_at < :before AND asked_at < :before AND NOT {intents.HAS_WORKING_LINK} LIMIT :limit""",
        before=asked_before,
        limit=limit,
    )
    for account in stale:
        remove(tx, account.id)
        if account.state == "unconfirmed":
            audit.record(tx, Event.forgotten, account.id)
    return len(stale)


def erase(tx: Tx, account: Account, admin_id: int | None = None) -> None:
    if account.state in ("active", "disabled"):  # the shop has met no others
        changes.record(tx, account.id, "erased")
    remove(tx, account.id)
    remember_former_address(tx, account.email)
    tx.run("INSERT INTO erasures VALUES (:id) ON CONFLICT DO NOTHING", id=account.public_id)
    audit.record(tx, Event.erased, account.id, admin_id=admin_id)


def _fingerprint(salt: bytes, email: str) -> bytes:
    return salt + hmac.digest(salt, email.lower().encode(), "sha256")[:16]


def remember_former_address(tx: Tx, email: str) -> None:
    any_earlier = tx.value("SELECT fingerprint FROM former_addresses LIMIT 1")
    add_former_addresses(tx, [_fingerprint(any_earlier[:_SALT] if any_earlier else secrets.token_bytes(_SALT), email)])


def add_former_addresses(tx: Tx, new: Iterable[bytes]) -> None:
    tx.run_many("INSERT INTO former_addresses VALUES (:each) ON CONFLICT DO NOTHING", [{"each": each} for each in new])


def former_address_matcher(tx: Tx) -> Callable[[str], bool]:
    """Tells whether an address is on the list. A restore can leave the list with more than one salt."""
    known = set(tx.column("SELECT fingerprint FROM former_addresses"))
    salts = {fingerprint[:_SALT] for fingerprint in known}
    return lambda email: any(_fingerprint(salt, email) in known for salt in salts)


def erase_now(home: Home, email: str) -> bool:
    """For the command, which rebuilds the file at once. False if a long reader keeps old pages there for now."""
    with home.db.write() as tx:
        account = by_address(tx, email)
        if account is None:
            raise Problem("No customer has that address. For an admin, use `shopdoor admin remove`.")
        erase(tx, account)
    home.db.rebuild()
    return home.db.empty_wal(READER_TIMEOUT)


def erase_by_id(home: Home, account_id: int, admin_id: int | None = None) -> None:
    """For a page. It overwrites the row, and leaves the rebuild that removes any stale copy to the sender."""
    with home.db.write() as tx:
        if account := by_id(tx, account_id):
            erase(tx, account, admin_id)
    home.db.empty_wal(timeout=0.2)
