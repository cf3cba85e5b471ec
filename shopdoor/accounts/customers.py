"""Changes to a customer's account. The caller commits."""

from shopdoor import audit
from shopdoor.accounts import signins
from shopdoor.audit import Event
from shopdoor.database import Row, Tx
from shopdoor.keys import Keys
from shopdoor.outbox import intents


def by_address(tx: Tx, email: str) -> "Row | None":
    """Strangers included."""
    return tx.one("SELECT * FROM accounts WHERE email = :email", email=email)


def by_id(tx: Tx, account_id: int) -> "Row | None":
    return tx.one("SELECT * FROM accounts WHERE id = :id AND state <> 'stranger'", id=account_id)


def end_access(tx: Tx, account_id: int) -> None:
    intents.revoke_links(tx, account_id)
    signins.end_all(tx, account_id)


def confirm(tx: Tx, account_id: int) -> None:
    """Somebody has used a link that went to this address."""
    tx.run("UPDATE accounts SET state = 'active', email_verified = 1 WHERE id = :id", id=account_id)


def set_password(tx: Tx, account_id: int, password_hash: str) -> None:
    signins.store_hash(tx, account_id, password_hash)
    end_access(tx, account_id)


def change_password(tx: Tx, keys: Keys, account: Row, password_hash: str) -> str:
    """Return a fresh sign-in for the browser that made the change; all others end."""
    set_password(tx, account.id, password_hash)
    intents.notify(tx, keys, account.id, "password_notice", account.email)
    audit.record(tx, Event.password_changed, account.id)
    return signins.start(tx, keys, account_id=account.id)


def sign_out_everywhere(tx: Tx, account_id: int) -> None:
    signins.end_all(tx, account_id)
    audit.record(tx, Event.signed_out_everywhere, account_id)


def end_links_and_signins(tx: Tx, account_id: int, admin_id: int) -> None:
    end_access(tx, account_id)
    audit.record(tx, Event.access_ended, account_id, admin_id=admin_id)


def disable(tx: Tx, account_id: int, admin_id: int) -> None:
    if tx.run("UPDATE accounts SET state = 'disabled' WHERE id = :id AND state <> 'disabled'", id=account_id):
        end_access(tx, account_id)
        audit.record(tx, Event.disabled, account_id, admin_id=admin_id)


def enable(tx: Tx, account_id: int, admin_id: int) -> None:
    if tx.run(
        """UPDATE accounts SET state = iif(email_verified OR imported, 'active', 'unconfirmed')
           WHERE id = :id AND state = 'disabled'""",
        id=account_id,
    ):
        end_access(tx, account_id)
        audit.record(tx, Event.enabled, account_id, admin_id=admin_id)


def remove(tx: Tx, account_id: int) -> None:
    """Delete the account and stop its mail. Its attempts and audit events stay, and hold no address."""
    intents.revoke_account(tx, account_id)
    tx.run("DELETE FROM intents WHERE account_id = :id AND lane = 3", id=account_id)
    tx.run("DELETE FROM accounts WHERE id = :id", id=account_id)


def erase(tx: Tx, account: Row, admin_id: int | None = None) -> None:
    remove(tx, account.id)
    tx.run("INSERT INTO erasures VALUES (:id) ON CONFLICT DO NOTHING", id=account.public_id)
    audit.record(tx, Event.erased, account.id, admin_id=admin_id)
