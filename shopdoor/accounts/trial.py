"""A made-up customer and admin, with a link of every kind, for trying pages on a throwaway database."""

from typing import NamedTuple

from shopdoor.accounts import signins
from shopdoor.home import Home
from shopdoor.outbox import intents
from shopdoor.outbox.purposes import Purpose

EMAIL = "customer@example.com"


class People(NamedTuple):
    customer: str  # the tokens of their sign-ins
    admin: str
    links: list[str]


def populate(home: Home) -> People:
    with home.db.write() as tx:
        tx.run("INSERT INTO accounts (id, email, state, created_at) VALUES (1, :email, 'active', :now)", email=EMAIL)
        tx.run("INSERT INTO admins (id, email, password_hash) VALUES (1, 'admin@example.com', '')")

        def link(purpose: Purpose) -> str:
            intents.ask(tx, home, 1, purpose, "new@example.com", intents.Request(), mailed=True)
            payload = intents.unseal(tx, home.keys, intents.active(tx, 1, purpose))
            return payload.token if payload else ""

        ended = link(Purpose.RESET)
        intents.revoke_links(tx, 1)
        links = [ended, *(link(purpose) for purpose in Purpose if purpose.has_link)]
        return People(signins.start(tx, home.keys, account_id=1), signins.start(tx, home.keys, admin_id=1), links)
