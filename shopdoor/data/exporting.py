"""The owner's data, on its way out."""

import csv
from typing import Any, TextIO

import msgspec

from shopdoor import audit
from shopdoor.accounts import customers, requests
from shopdoor.clock import iso
from shopdoor.data.tables import escape_cell
from shopdoor.errors import Problem
from shopdoor.home import Home
from shopdoor.outbox import attempts, intents


def _write_csv(home: Home, out: TextIO, header: list[str], select: str) -> None:
    """The last column is a time."""
    writer = csv.writer(out)
    writer.writerow(header)
    with home.db.read() as tx:
        writer.writerows([*map(escape_cell, row[:-1]), iso(row[-1], home.settings.zone)] for row in tx.tuples(select))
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

    def record(row: msgspec.Struct, fields: str) -> dict[str, Any]:
        values = {name: getattr(row, name) for name in fields.split()}
        times = {name: iso(at, home.settings.zone) for name, at in values.items() if at and name.split("_")[-1] == "at"}
        return values | times

    with home.db.write() as tx:
        account = customers.by_address(tx, email)
        if account is None or account.state == "stranger":
            raise Problem("There is no customer with that address.")
        own = sorted(intents.of_account(tx, account.id), key=lambda intent: intent.id)
        tries = [attempt for intent in own for attempt in attempts.of_intent(tx, intent.id)]
        settled = [resolution for intent in own for resolution in attempts.resolutions_of(tx, intent.id)]
        events = audit.select(tx, "account_id = :id", -1, id=account.id)[::-1]
        signins = tx.column("SELECT expires_at FROM signins WHERE account_id = :id", id=account.id)
        details = record(account, "email external_id state email_verified created_at asked_at terms_accepted_at") | {
            "id": account.public_id,
            "has_password": tx.value("SELECT password_hash NOT NULL FROM accounts WHERE id = :id", id=account.id),
            "new_email": requests.pending_address(tx, home, account.id),
        }
        audit.record(tx, audit.Event.exported, account.id)
    intent_fields = "id purpose generation state created_at asked_at expires_at opened_at closed_at"
    return {
        "account": details,
        "signins": [{"expires_at": iso(at, home.settings.zone)} for at in signins],
        "intents": [record(each, intent_fields) for each in own],
        "attempts": [
            record(each, "id intent_id mail started_at ended_at outcome reason code correlation") for each in tries
        ],
        "resolutions": [record(each, "attempt_id kind at correlation") for each in settled],
        "audit": [record(each, "at event intent_id admin_id") for each in events],
    }
