"""Opening a link, which is evidence that its mail arrived, and using it, which works once."""

from typing import Literal, NamedTuple

from shopdoor import audit
from shopdoor.accounts import customers, limits, signins
from shopdoor.accounts.rows import Account
from shopdoor.audit import Event
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.outbox import intents
from shopdoor.outbox.rows import Intent, Purpose


class DeadLink(Exception):
    def __init__(
        self, why: Literal["incomplete", "used", "expired", "ended", "taken"], intent: Intent | None = None
    ) -> None:
        self.why, self.intent = why, intent


class Link(NamedTuple):
    intent: Intent
    account: Account
    email: str  # the account's address once the link is used
    return_to: str


def live_link(tx: Tx, home: Home, token: str) -> Link:
    """Raises DeadLink."""
    intent = intents.by_token(tx, home.keys, token)
    if intent is None:
        raise DeadLink("incomplete")
    if intent.state in ("used", "revoked"):
        raise DeadLink("used" if intent.state == "used" else "ended", intent)
    account = customers.by_id(tx, intent.account_id)
    if account is None or not intent.link_works(tx.now):
        raise DeadLink("expired", intent)
    # A superseded link has no payload, but it went to the same address as the active one.
    payload = intents.unseal(tx, home.keys, intents.active(tx, account.id, intent.purpose))
    if not intent.purpose.to_new_address:
        return Link(intent, account, account.email, payload.return_to if payload else "")
    if payload is None:
        raise DeadLink("ended", intent)
    return Link(intent, account, payload.recipient, payload.return_to)


def just_used_by(home: Home, intent: Intent) -> Account | None:
    """The account, if this link was used a moment ago."""
    with home.db.read() as tx:
        recent = intent.state == "used" and tx.now - (intent.closed_at or 0) < customers.SECOND_TAP
        return customers.by_id(tx, intent.account_id) if recent else None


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


def refund_post(home: Home, client: str) -> None:
    with home.db.write() as tx:
        limits.refund_post(tx, home, "link", client)


def _use(tx: Tx, intent: Intent, *purposes: Purpose) -> None:
    if intent.purpose not in purposes or not intents.use(tx, intent.id):
        raise DeadLink("ended", intent)


def use_for_password(home: Home, token: str, password_hash: str, language: str | None = None) -> str | None:
    """Confirming an account returns a sign-in token. After a reset the customer signs in as usual."""
    with home.db.write() as tx:
        link = live_link(tx, home, token)
        intent, account = link.intent, link.account
        if intent.purpose is Purpose.RECOVERY:
            _change_address(tx, home, link, language)
            customers.set_password(tx, account.id, password_hash)
            limits.forget_all_guesses(tx, home, "customer", link.email)
            return signins.start(tx, home.keys, account_id=account.id)
        _use(tx, intent, Purpose.VERIFY, Purpose.RESET)
        customers.confirm(tx, account.id)
        customers.set_password(tx, account.id, password_hash)
        limits.forget_all_guesses(tx, home, "customer", account.email)
        if intent.purpose is Purpose.VERIFY:
            audit.record(tx, Event.confirmed, account.id, intent_id=intent.id)
            return signins.start(tx, home.keys, account_id=account.id)
        audit.record(tx, Event.password_reset, account.id, intent_id=intent.id)
        intents.notify(tx, home, account.id, Purpose.PASSWORD_NOTICE, account.email, language)
        return None


def use_for_address_change(home: Home, token: str, language: str | None) -> None:
    """The caller has seen the account's sign-in or password: the link may have gone to a mistyped address."""
    with home.db.write() as tx:
        _change_address(tx, home, live_link(tx, home, token), language)


def _change_address(tx: Tx, home: Home, link: Link, language: str | None) -> None:
    if customers.is_taken(tx, link.email):
        raise DeadLink("taken", link.intent)
    _use(tx, link.intent, Purpose.ADDRESS_CHANGE, Purpose.RECOVERY)
    customers.change_address(tx, home, link.account, link.email, language)
    audit.record(tx, Event.moved, link.account.id, intent_id=link.intent.id)
