"""Opening a link, which is evidence that its mail arrived, and using it, which works once."""

from typing import Literal

from shopdoor import audit
from shopdoor.accounts import customers, limits, requests, signins
from shopdoor.audit import Event
from shopdoor.database import Row, Tx
from shopdoor.home import Home
from shopdoor.outbox import intents


class DeadLink(Exception):
    def __init__(self, why: Literal["incomplete", "used", "expired", "ended", "taken"], purpose: str = "") -> None:
        self.why, self.purpose = why, purpose


def live_link(tx: Tx, home: Home, token: str) -> Row:
    """The intent, with its account's address. Raises DeadLink."""
    link = tx.one(
        f"""SELECT link.*, {intents.LINK_STANDS} AS stands, (SELECT email FROM accounts WHERE id = account_id) AS email
            FROM intents AS link WHERE token_hash = :hash AND lane < 3""",
        hash=home.keys.link(token),
    )
    if link is None:
        raise DeadLink("incomplete")
    if link.state == "used":
        raise DeadLink("used", link.purpose)
    if link.state == "revoked":
        raise DeadLink("ended", link.purpose)
    if link.expires_at <= tx.now or not link.stands:
        raise DeadLink("expired", link.purpose)
    return link


def open_link(home: Home, token: str) -> Row:
    with home.db.read() as tx:
        link = live_link(tx, home, token)
    with home.db.write() as tx:
        intents.note_opened(tx, link.id)
    return link


def admit_post(home: Home, token: str, client: str) -> Row:
    """Count a post to the link page before any costly work is done for it."""
    with home.db.write() as tx:
        limits.count_post(tx, home, "link", client)
    with home.db.read() as tx:
        return live_link(tx, home, token)


def _use(tx: Tx, home: Home, token: str, purposes: tuple[str, ...]) -> Row:
    link = live_link(tx, home, token)
    if link.purpose not in purposes or not intents.use(tx, link.id):
        raise DeadLink("ended", link.purpose)
    return link


def use_for_password(home: Home, token: str, password_hash: str) -> str | None:
    """Confirming an account returns a sign-in token. After a reset the customer signs in as usual."""
    with home.db.write() as tx:
        link = _use(tx, home, token, ("verify", "reset"))
        customers.confirm(tx, link.account_id)
        customers.set_password(tx, link.account_id, password_hash)
        limits.forget_all_guesses(tx, home, "customer", link.email)
        if link.purpose == "verify":
            audit.record(tx, Event.confirmed, link.account_id, intent_id=link.id)
            return signins.start(tx, home.keys, account_id=link.account_id)
        audit.record(tx, Event.password_reset, link.account_id, intent_id=link.id)
        intents.notify(tx, home.keys, link.account_id, "password_notice", link.email)
        return None


def use_for_move(home: Home, token: str) -> None:
    with home.db.write() as tx:
        # A superseded link has no payload, but it went to the same address as the active one.
        newest = intents.active(tx, live_link(tx, home, token).account_id, "move")
        payload = intents.unseal(home.keys, newest) if newest else None
        if payload is None:
            raise DeadLink("ended", "move")
        if requests.is_taken(tx, payload.recipient):
            raise DeadLink("taken", "move")
        link = _use(tx, home, token, ("move",))
        if squatter := customers.by_address(tx, payload.recipient):
            customers.remove(tx, squatter.id)
        tx.run("UPDATE accounts SET email = :email WHERE id = :id", id=link.account_id, email=payload.recipient)
        customers.confirm(tx, link.account_id)
        intents.revoke_links(tx, link.account_id)
        intents.notify(tx, home.keys, link.account_id, "move_notice", link.email)
        audit.record(tx, Event.moved, link.account_id, intent_id=link.id)
