"""Asking for a link. Nothing here tells the visitor, by answer or by time, what is known of an address."""

from shopdoor import audit
from shopdoor.accounts import customers, limits
from shopdoor.accounts.rows import Account
from shopdoor.audit import Event
from shopdoor.clock import DAY
from shopdoor.database import Tx
from shopdoor.errors import Problem
from shopdoor.home import Home
from shopdoor.outbox import intents
from shopdoor.outbox.intents import Request
from shopdoor.outbox.rows import Purpose

NEW_ADDRESSES_A_DAY = 5
# For each state of an account: the link that it gets, and whether that is mailed.
LINK_FOR = {
    "stranger": (Purpose.VERIFY, False),
    "unconfirmed": (Purpose.VERIFY, True),
    "active": (Purpose.RESET, True),
    "disabled": (Purpose.RESET, False),
}


def request_link(tx: Tx, home: Home, email: str, client: str, request: Request, *, signup: bool) -> None:
    """Signup and forgot-password: the same statements, whatever exists."""
    posts = limits.count_post(tx, home, "signup" if signup else "forgot", client)
    tx.run(
        "INSERT INTO accounts (email, state, created_at) VALUES (:email, 'stranger', :now) ON CONFLICT DO NOTHING",
        email=email,
    )
    # Setting a column to itself makes a known address rewrite the index page that a new one has just written.
    [account] = tx.rows(
        Account,
        """UPDATE accounts SET
               email = email, public_id = public_id, asked_at = :now, state = iif(state = 'stranger', :state, state)
           WHERE email = :email RETURNING *""",
        email=email,
        state="unconfirmed" if signup else "stranger",
    )
    event = Event.signup_asked if signup else Event.reset_asked
    _ask(tx, home, account, request._replace(earlier_posts=posts - 1), event)


def send_link(tx: Tx, home: Home, account: Account, admin_id: int) -> int:
    """An admin asks on the customer's behalf, under the same cooldown and caps. Return the intent's id."""
    tx.run("UPDATE accounts SET asked_at = :now WHERE id = :id", id=account.id)
    return _ask(tx, home, account, Request(resend=True), Event.link_sent, admin_id)


def _ask(tx: Tx, home: Home, account: Account, request: Request, event: Event, admin_id: int | None = None) -> int:
    purpose, mailed = LINK_FOR[account.state]
    intent_id = intents.ask(tx, home, account.id, purpose, account.email, request, mailed=mailed)
    audit.record(tx, event if mailed else Event.ask_ignored, account.id, intent_id=intent_id, admin_id=admin_id)
    return intent_id


def pending_address(tx: Tx, home: Home, account_id: int, purpose: Purpose = Purpose.ADDRESS_CHANGE) -> str | None:
    intent = intents.active(tx, account_id, purpose)
    payload = intents.unseal(tx, home.keys, intent) if intent and intent.link_works(tx.now) else None
    return payload.recipient if payload else None


def request_address_change(tx: Tx, home: Home, account_id: int, new_email: str, request: Request) -> None:
    """Ask for a link to a new address. If another customer has it, the link is never mailed."""
    mailed = not customers.is_taken(tx, new_email)
    earlier = intents.active(tx, account_id, Purpose.ADDRESS_CHANGE)
    is_another = (pending_address(tx, home, account_id) or "").lower() != new_email.lower()
    if is_another:
        limits.spend(tx, home, f"new addresses {account_id}", NEW_ADDRESSES_A_DAY, DAY)
    if is_another or (earlier and earlier.mailed and not mailed):
        intents.revoke_links(tx, account_id, Purpose.ADDRESS_CHANGE)
    intent_id = intents.ask(tx, home, account_id, Purpose.ADDRESS_CHANGE, new_email, request, mailed=mailed)
    audit.record(tx, Event.move_asked, account_id, intent_id=intent_id)


def cancel_address_change(tx: Tx, account_id: int) -> None:
    if intent := intents.active(tx, account_id, Purpose.ADDRESS_CHANGE):
        intents.revoke_links(tx, account_id, Purpose.ADDRESS_CHANGE)
        audit.record(tx, Event.move_cancelled, account_id, intent_id=intent.id)


def request_recovery(tx: Tx, home: Home, account_id: int, new_email: str, admin_id: int) -> int:
    """For a customer who has lost their mailbox: the link moves the account and sets a password."""
    account = customers.by_id(tx, account_id)
    if account is None or account.state != "active":  # the link would confirm or enable it
        raise Problem(f"This account is {account.state if account else 'erased'}. Only an active one can be moved.")
    if new_email.lower() == account.email.lower():
        raise Problem("Enter an address other than the present one.")
    if customers.is_taken(tx, new_email):
        raise Problem("Another customer has that address.")
    if (pending_address(tx, home, account_id, Purpose.RECOVERY) or "").lower() != new_email.lower():
        intents.revoke_links(tx, account_id, Purpose.RECOVERY)
    intent_id = intents.ask(tx, home, account_id, Purpose.RECOVERY, new_email, Request(resend=True), mailed=True)
    audit.record(tx, Event.recovery_asked, account_id, intent_id=intent_id, admin_id=admin_id)
    return intent_id
