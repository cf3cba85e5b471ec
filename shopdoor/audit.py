"""The audit trail: who (an id), what and when, written in the transaction that it describes."""

import json
from enum import Enum

from msgspec import Struct

from shopdoor.database import Tx


class Event(Enum):
    """The name is stored; the value is what an admin reads."""

    signup_asked = "Asked for a link on the signup form"
    reset_asked = "Asked for a link on the forgot-password form"
    ask_ignored = "Asked for a link, but nothing is mailed to this address"
    move_asked = "Asked to change address"
    move_cancelled = "Cancelled a change of address"
    confirmed = "Confirmed the account and chose a password"
    password_reset = "Chose a new password through a link"
    password_changed = "Changed the password"
    moved = "Changed address"
    signed_in = "Signed in"
    sign_in_failed = "A wrong password was entered"
    signed_out = "Signed out"
    signed_out_everywhere = "Signed out everywhere"
    erased = "Account erased"
    forgotten = "Unconfirmed account removed"
    client_limited = "A visitor reached the hourly limit of a form"
    guessing_slowed = "Password guessing was slowed down"
    lease_recovered = "A sender run stopped without finishing"
    payload_unreadable = "A queued mail could not be decrypted"
    admin_signed_in = "Admin signed in"
    admin_sign_in_failed = "An admin sign-in failed"
    admin_signed_out = "Admin signed out"
    searched = "Admin searched for an address"
    viewed = "Admin looked at a customer"
    link_sent = "Admin asked for a link"
    recovery_asked = "Admin started a move to a new address"
    access_ended = "Admin ended links and sign-ins"
    disabled = "Account disabled"
    enabled = "Admin enabled the account"
    resubmitted = "Admin chose to send the same link again"
    dismissed = "Admin dismissed an unknown attempt"
    admin_saved = "Admin added, or their password set"
    second_factor_set = "Admin turned on their second factor"
    second_factor_reset = "An admin's second factor was turned off"
    admin_removed = "Admin removed"
    imported = "Customers imported"
    exported = "Data exported"
    restored = "Restored from a backup"
    key_replaced = "Secret key replaced"


class Entry(Struct, frozen=True):
    id: int
    at: int
    event: str
    account_id: int | None
    intent_id: int | None
    admin_id: int | None
    email: str | None  # of the account, while it is a customer's
    admin: str | None  # the admin's address


def select(tx: Tx, where: str, limit: int, **values: object) -> list[Entry]:
    """The newest first."""
    return tx.rows(
        Entry,
        f"""SELECT *, (SELECT email FROM accounts WHERE id = account_id AND state <> 'stranger') AS email,
                   (SELECT email FROM admins WHERE id = admin_id) AS admin
            FROM audit WHERE {where} ORDER BY id DESC LIMIT :limit""",
        limit=limit,
        **values,
    )


def latest(tx: Tx, account_id: int | None, events: set[Event], limit: int = 1, since: int = 0) -> list[Entry]:
    where = "account_id = :id AND at > :since AND +event IN (SELECT value FROM json_each(:names))"
    return select(tx, where, limit, id=account_id, since=since, names=json.dumps([event.name for event in events]))


def record(
    tx: Tx, event: Event, account_id: int | None = None, *, intent_id: int | None = None, admin_id: int | None = None
) -> None:
    tx.run(
        """INSERT INTO audit (at, event, account_id, intent_id, admin_id)
           VALUES (:now, :event, :account, :intent, :admin)""",
        event=event.name,
        account=account_id,
        intent=intent_id,
        admin=admin_id,
    )
    ids = {"account": account_id, "intent": intent_id, "admin": admin_id}
    tx.log_lines.append(" ".join([event.name, *(f"{name}={value}" for name, value in ids.items() if value)]))


def purge(tx: Tx, before: int, limit: int) -> int:
    """The only way past the trigger that refuses deletions."""
    # There is no index on the time. The search looks past any rows that a wrong clock dated too late.
    oldest = "SELECT id FROM (SELECT id, at FROM audit ORDER BY id LIMIT 10000) WHERE at < :before LIMIT :limit"
    if not tx.value(oldest, limit=limit, before=before):
        return 0
    tx.run("INSERT INTO audit_horizon VALUES (:before)", before=before)
    purged = tx.run(f"DELETE FROM audit WHERE id IN ({oldest})", limit=limit, before=before)
    tx.run("DELETE FROM audit_horizon")
    return purged
