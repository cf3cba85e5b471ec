"""Opening a link or typing its code, which is evidence that its mail arrived, and using it, which works once."""

import hmac
from typing import Literal, NamedTuple

from shopdoor import audit
from shopdoor.accounts import customers, limits, requests, signins
from shopdoor.accounts.rows import Account
from shopdoor.audit import Event
from shopdoor.clock import DAY
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.outbox import intents
from shopdoor.outbox.rows import Intent, Purpose

WRONG_CODES_A_DAY = 5  # with 8 digits, a chance of 1 in 55,000 a year for one who guesses at an address
EVENT_OF_USE = {Purpose.VERIFY: Event.confirmed, Purpose.RESET: Event.password_reset}  # any other is Event.moved
Why = Literal["incomplete", "used", "expired", "ended", "taken"]


class DeadLink(Exception):
    def __init__(self, why: Why, intent: Intent | None = None) -> None:
        self.why, self.intent = why, intent


class Link(NamedTuple):
    intent: Intent
    account: Account
    email: str  # the account's address once the link is used
    return_to: str


def live_link(tx: Tx, home: Home, token: str) -> Link:
    """Raises DeadLink."""
    intent = tx.row(Intent, "SELECT * FROM intents WHERE token_hash = :hash AND mailed", hash=home.keys.link(token))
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


def open_link(home: Home, token: str) -> Link:
    with home.db.write() as tx:
        link = live_link(tx, home, token)
        intents.note_opened(tx, link.intent.id)
    return link


def token_for_code(home: Home, email: str, code: str, client: str, moving: Account | None) -> str | None:
    """The token of the link that went to this address, which is a new one if `moving` is given. Raises TooMany."""
    allowance = f"codes {email.lower()}"
    with home.db.write() as tx:
        limits.count_post(tx, home, "code", client)
        wrong_codes = limits.spend(tx, home, allowance, WRONG_CODES_A_DAY, DAY)
        # max() yields a row even for an unknown address, which therefore takes as long.
        [(account_id, state)] = tx.tuples("SELECT max(id), state FROM accounts WHERE email = :email", email=email)
        purpose = Purpose.ADDRESS_CHANGE if moving else requests.LINK_FOR[state or "stranger"][0]
        recipient, token, _ = intents.mailed_payload(tx, home.keys, moving.id if moving else account_id, purpose)
        if hmac.compare_digest(code, home.keys.code(token)) and recipient.lower() == email.lower():
            limits.refund(tx, home, allowance)
            limits.refund(tx, home, f"post code {client}")
            intents.note_opened(tx, live_link(tx, home, token).intent.id)
            return token
    if wrong_codes == WRONG_CODES_A_DAY:
        raise limits.TooMany(DAY)
    return None


def _use(tx: Tx, home: Home, token: str, language: str | None, *purposes: Purpose) -> Link:
    intent, account, email, _ = link = live_link(tx, home, token)
    if intent.purpose.to_new_address and customers.is_taken(tx, email):
        raise DeadLink("taken", intent)
    if intent.purpose not in purposes or not intents.use(tx, intent.id):
        raise DeadLink("ended", intent)
    if intent.purpose.to_new_address:
        customers.change_address(tx, home, account, email, language)
    tx.run("UPDATE accounts SET state = 'active', email_verified = 1 WHERE id = :id", id=account.id)
    audit.record(tx, EVENT_OF_USE.get(intent.purpose, Event.moved), account.id, intent_id=intent.id)
    return link


def use_for_password(home: Home, token: str, password_hash: str, language: str | None = None) -> str:
    """Return the token of a new sign-in."""
    with home.db.write() as tx:
        intent, account, email, _ = _use(tx, home, token, language, Purpose.VERIFY, Purpose.RESET, Purpose.RECOVERY)
        customers.set_password(tx, account.id, password_hash)
        limits.forget_all_guesses(tx, home, "customer", email)
        if intent.purpose is Purpose.RESET:
            intents.notify(tx, home, account.id, Purpose.PASSWORD_NOTICE, email, language)
        if intent.purpose is Purpose.VERIFY and home.settings.terms_url:
            tx.run("UPDATE accounts SET terms_accepted_at = :now WHERE id = :id", id=account.id)
        return signins.start(tx, home.keys, account_id=account.id)


def use_for_address_change(home: Home, token: str, language: str | None) -> None:
    """The caller has seen the account's sign-in or password: the link may have gone to a mistyped address."""
    with home.db.write() as tx:
        _use(tx, home, token, language, Purpose.ADDRESS_CHANGE)
