"""Asking for a link. Nothing here tells the visitor, by answer or by time, what is known of an address."""

from shopdoor import audit
from shopdoor.accounts import customers, limits
from shopdoor.audit import Event
from shopdoor.clock import SECOND
from shopdoor.database import Row, Tx
from shopdoor.home import Home
from shopdoor.outbox import intents
from shopdoor.outbox.intents import Lane, Purpose

_INTENT_FOR: dict[str, tuple[Purpose, Lane]] = {
    "stranger": ("verify", Lane.SILENT),
    "unconfirmed": ("verify", Lane.SIGNUP),
    "active": ("reset", Lane.URGENT),
    "disabled": ("reset", Lane.SILENT),
}


def request_link(home: Home, email: str, client: str, *, signup: bool) -> None:
    """Signup and forgot-password: the same statements, whatever exists."""
    with home.db.write() as tx:
        limits.count_post(tx, home, "signup" if signup else "forgot", client)
        tx.run(
            "INSERT INTO accounts (email, state, created_at) VALUES (:email, 'stranger', :now) ON CONFLICT DO NOTHING",
            email=email,
        )
        # Setting a column to itself makes a known address rewrite the index page that a new one has just written.
        [account] = tx.all(
            """UPDATE accounts SET
                   email = email, public_id = public_id, asked_at = :now, state = iif(state = 'stranger', :state, state)
               WHERE email = :email RETURNING id, email, state""",
            email=email,
            state="unconfirmed" if signup else "stranger",
        )
        _ask(tx, home, account, Event.signup_asked if signup else Event.reset_asked)


def send_link(tx: Tx, home: Home, account: Row, admin_id: int) -> None:
    """An admin asks on the customer's behalf, under the same cooldown and caps."""
    tx.run("UPDATE accounts SET asked_at = :now WHERE id = :id", id=account.id)
    _ask(tx, home, account, Event.link_sent, admin_id)


def _ask(tx: Tx, home: Home, account: Row, event: Event, admin_id: int | None = None) -> None:
    purpose, lane = _INTENT_FOR[account.state]
    lifetime = home.settings.verify_lifetime if purpose == "verify" else home.settings.reset_lifetime
    intent_id = intents.ask(tx, home.keys, account.id, purpose, account.email, lane, lifetime * SECOND)
    event = Event.ask_ignored if lane is Lane.SILENT else event
    audit.record(tx, event, account.id, intent_id=intent_id, admin_id=admin_id)


def request_move(tx: Tx, home: Home, account_id: int, new_email: str) -> None:
    """Ask for a link to a new address. If another customer has it, the link is never mailed."""
    earlier = intents.active(tx, account_id, "move")
    payload = intents.unseal(home.keys, earlier) if earlier else None
    if payload is None or payload.recipient.lower() != new_email.lower():
        # A link that went to a mistyped address would hand over the account.
        intents.revoke_links(tx, account_id, "move")
    lane = Lane.SILENT if is_taken(tx, new_email) else Lane.URGENT
    intent_id = intents.ask(tx, home.keys, account_id, "move", new_email, lane, home.settings.verify_lifetime * SECOND)
    audit.record(tx, Event.move_asked, account_id, intent_id=intent_id)


def is_taken(tx: Tx, email: str) -> bool:
    holder = customers.by_address(tx, email)
    return holder is not None and holder.state in ("active", "disabled")
