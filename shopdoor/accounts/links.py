"""Opening a link, which is evidence that its mail arrived, and using it, which works once."""

from typing import Literal, NamedTuple

from shopdoor import audit
from shopdoor.accounts import customers, limits, requests, signins
from shopdoor.accounts.rows import Account
from shopdoor.audit import Event
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.outbox import intents
from shopdoor.outbox.purposes import Purpose
from shopdoor.outbox.rows import Intent


class DeadLink(Exception):
    def __init__(self, why: Literal["incomplete", "used", "expired", "ended", "taken"], purpose: str = "") -> None:
        self.why, self.purpose = why, purpose


class Link(NamedTuple):
    intent: Intent
    account: Account


def live_link(tx: Tx, home: Home, token: str) -> Link:
    """Raises DeadLink."""
    intent = intents.by_token(tx, home.keys, token)
    if intent is None:
        raise DeadLink("incomplete")
    if intent.state in ("used", "revoked"):
        raise DeadLink("used" if intent.state == "used" else "ended", intent.purpose)
    account = customers.by_id(tx, intent.account_id)
    if account is None or not intent.link_works(tx.now):
        raise DeadLink("expired", intent.purpose)
    return Link(intent, account)


def open_link(home: Home, token: str) -> Link:
    with home.db.read() as tx:
        link = live_link(tx, home, token)
    with home.db.write() as tx:
        intents.note_opened(tx, link.intent.id)
    return link


def admit_post(home: Home, token: str, client: str) -> Link:
    """Count a post to the link page before any costly work is done for it."""
    with home.db.write() as tx:
        limits.count_post(tx, home, "link", client)
    with home.db.read() as tx:
        return live_link(tx, home, token)


def _use(tx: Tx, intent: Intent, *purposes: Purpose) -> None:
    if intent.purpose not in purposes or not intents.use(tx, intent.id):
        raise DeadLink("ended", intent.purpose)


def use_for_password(home: Home, token: str, password_hash: str) -> str | None:
    """Confirming an account returns a sign-in token. After a reset the customer signs in as usual."""
    with home.db.write() as tx:
        intent, account = live_link(tx, home, token)
        if intent.purpose is Purpose.RECOVERY:
            _change_address(tx, home, intent, account)
            customers.set_password(tx, account.id, password_hash)
            return signins.start(tx, home.keys, account_id=account.id)
        _use(tx, intent, Purpose.VERIFY, Purpose.RESET)
        customers.confirm(tx, account.id)
        customers.set_password(tx, account.id, password_hash)
        limits.forget_all_guesses(tx, home, "customer", account.email)
        if intent.purpose is Purpose.VERIFY:
            audit.record(tx, Event.confirmed, account.id, intent_id=intent.id)
            return signins.start(tx, home.keys, account_id=account.id)
        audit.record(tx, Event.password_reset, account.id, intent_id=intent.id)
        intents.notify(tx, home, account.id, Purpose.PASSWORD_NOTICE, account.email)
        return None


def use_for_address_change(home: Home, token: str) -> None:
    with home.db.write() as tx:
        _change_address(tx, home, *live_link(tx, home, token))


def _change_address(tx: Tx, home: Home, intent: Intent, account: Account) -> None:
    # A superseded link has no payload, but it went to the same address as the active one.
    new_email = requests.pending_address(tx, home, account.id, intent.purpose)
    if new_email is None or customers.is_taken(tx, new_email):
        raise DeadLink("taken" if new_email else "ended", intent.purpose)
    _use(tx, intent, Purpose.ADDRESS_CHANGE, Purpose.RECOVERY)
    customers.change_address(tx, home, account, new_email)
    audit.record(tx, Event.moved, account.id, intent_id=intent.id)
