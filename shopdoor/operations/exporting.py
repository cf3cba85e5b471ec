"""The owner's data, on its way out."""

import csv
from collections.abc import Iterable
from typing import Any, TextIO

from shopdoor import audit
from shopdoor.accounts import customers
from shopdoor.clock import iso
from shopdoor.database import Row
from shopdoor.errors import Problem
from shopdoor.home import Home
from shopdoor.operations.cells import defuse
from shopdoor.outbox import intents


def _write_csv(home: Home, out: TextIO, header: list[str], select: str) -> None:
    """The last column is a time."""
    writer = csv.writer(out)
    writer.writerow(header)
    with home.db.read() as tx:
        writer.writerows([*map(defuse, row[:-1]), iso(row[-1], home.settings.zone)] for row in tx.stream(select))
    with home.db.write() as tx:
        audit.record(tx, audit.Event.exported)


def export_customers(home: Home, out: TextIO) -> None:
    """Unconfirmed signups are left out: `import` would make customers of them."""
    _write_csv(
        home,
        out,
        ["email", "shopdoor_id", "external_id", "active", "email_verified", "password_hash", "created_at"],
        """SELECT email, public_id, external_id, state = 'active', email_verified, password_hash, created_at
           FROM accounts WHERE +state IN ('active', 'disabled') ORDER BY id""",
    )


def export_audit(home: Home, out: TextIO) -> None:
    _write_csv(
        home,
        out,
        ["id", "event", "account", "intent", "admin", "at"],
        "SELECT id, event, account_id, intent_id, admin_id, at FROM audit WHERE +event <> 'ask_ignored' ORDER BY id",
    )


def export_person(home: Home, email: str) -> dict[str, Any]:
    """All that is held on one person, but for the hashes, which would only help a thief."""

    def records(rows: Iterable[Row]) -> list[dict[str, Any]]:
        return [
            {
                name: iso(value, home.settings.zone) if value and name.split("_")[-1] == "at" else value
                for name, value in row._asdict().items()
            }
            for row in rows
        ]

    with home.db.read() as tx:
        account = customers.by_address(tx, email)
        if account is None or account.state == "stranger":
            raise Problem("There is no customer with that address.")
        own = "(SELECT id FROM intents WHERE account_id = :id AND lane < 3)"
        queries = {
            "account": """SELECT email, public_id AS id, external_id, state, email_verified, created_at, asked_at,
                                 password_hash NOT NULL AS has_password FROM accounts WHERE id = :id""",
            "signins": "SELECT expires_at FROM signins WHERE account_id = :id",
            "intents": f"""SELECT id, purpose, generation, state, created_at, asked_at, expires_at, opened_at, closed_at
                           FROM intents WHERE id IN {own}""",
            "attempts": f"""SELECT id, intent_id, mail, started_at, ended_at, outcome, reason, code, correlation
                            FROM attempts WHERE intent_id IN {own}""",
            "resolutions": f"""SELECT attempt_id, kind, at, resolutions.correlation FROM resolutions
                               JOIN attempts ON id = attempt_id WHERE intent_id IN {own}""",
            "audit": "SELECT at, event, intent_id, admin_id FROM audit WHERE account_id = :id ORDER BY id",
        }
        held: dict[str, Any] = {name: records(tx.all(sql, id=account.id)) for name, sql in queries.items()}
        move = intents.active(tx, account.id, "move")
    with home.db.write() as tx:
        audit.record(tx, audit.Event.exported, account.id)
    payload = intents.unseal(home.keys, move) if move else None
    return held | {"account": held["account"][0] | {"new_email": payload.recipient if payload else None}}
