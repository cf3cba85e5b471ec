"""Moving customers in from another system. No mail is sent, and running it again is harmless."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from shopdoor import audit
from shopdoor.accounts import hashes, passwords
from shopdoor.addresses import clean_address
from shopdoor.data.customer_file import Record
from shopdoor.data.spreadsheet import unescape_cell
from shopdoor.database import Tx
from shopdoor.errors import Problem
from shopdoor.home import Home
from shopdoor.outbox import intents

BATCH = 500  # rows to a transaction, so that the site keeps answering
_STATES = dict.fromkeys(["", "1", "1.0", "true", "yes", "y", "active", "enabled"], "active") | dict.fromkeys(
    ["0", "0.0", "false", "no", "n", "inactive", "disabled"], "disabled"
)


class Customer(NamedTuple):
    line: int
    email: str
    state: str
    external_id: str | None
    public_id: str | None
    password_hash: str | None
    imported_cost: str | None


@dataclass
class Totals:
    imported: int = 0
    without_password: int = 0  # of those imported
    already_here: int = 0
    bad: int = 0


def import_customers(
    home: Home, records: Iterator[Record], on_bad_row: Callable[[int, str], None], *, dry_run: bool
) -> Totals:
    totals = Totals()
    seen: set[str] = set()
    while batch := list(islice(records, BATCH)):
        customers = []
        for record in batch:
            try:
                customer = _customer(record)
                if customer.email.lower() in seen:
                    raise Problem("the address is on an earlier line too")
            except Problem as problem:
                totals.bad += 1
                on_bad_row(record.line, str(problem))
            else:
                seen.add(customer.email.lower())
                customers.append(customer)
        with home.db.read() if dry_run else home.db.write() as tx:
            new, readdressed = _sort_out(tx, customers)
            if new and not dry_run:
                _admit(tx, new)
                if not totals.imported:
                    audit.record(tx, audit.Event.imported)
        for customer in readdressed:
            on_bad_row(customer.line, "a customer with another address has this id; they may have changed address")
        totals.bad += len(readdressed)
        totals.imported += len(new)
        totals.without_password += sum(customer.password_hash is None for customer in new)
        totals.already_here += len(customers) - len(new) - len(readdressed)
    return totals


def _customer(record: Record) -> Customer:
    if record.fault:
        raise Problem(record.fault)
    fields = record.fields
    try:
        email = clean_address(unescape_cell(fields["email"]))
    except Problem:
        raise Problem("the address is missing" if not fields["email"] else "the address is not valid") from None
    state = _STATES.get(fields.get("active", "").lower())
    if state is None:
        raise Problem("the active flag is not one of 1, 0, true, false, yes and no")
    public_id = fields.get("shopdoor_id", "")
    stored = fields.get("password", "")
    cost = hashes.cost_of(stored)
    return Customer(
        record.line,
        email,
        state,
        _external_id(unescape_cell(fields.get("id", ""))),
        public_id if re.fullmatch(r"[0-9a-f]{24}", public_id) else None,
        stored if cost else None,
        cost.label if cost and cost != passwords.OWN_COST else None,
    )


def _external_id(text: str) -> str | None:
    if len(text) > 200 or not text.isprintable():
        raise Problem("the id is too long or holds control characters")
    if re.fullmatch(r"\d[.,]\d+[Ee]\+\d+", text):
        raise Problem("a spreadsheet has rounded the id; use the file as the old shop exported it")
    if text.upper() in ("", "NULL", "\\N"):
        return None
    whole_number = re.fullmatch(r"(\d+)[.,]0+", text)
    return whole_number[1] if whole_number else text


def _sort_out(tx: Tx, customers: list[Customer]) -> tuple[list[Customer], list[Customer]]:
    """Those who are not customers yet, and those who seem to be here under a newer address."""
    rows = tx.tuples(
        """SELECT key, EXISTS (SELECT 1 FROM accounts WHERE public_id = json_extract(value, '$[1]')) OR EXISTS
               (SELECT 1 FROM accounts WHERE external_id = json_extract(value, '$[2]') AND email_verified)
           FROM json_each(:customers) WHERE NOT EXISTS
               (SELECT 1 FROM accounts WHERE email = json_extract(value, '$[0]') AND state IN ('active', 'disabled'))
        """,
        customers=json.dumps([(each.email, each.public_id, each.external_id) for each in customers]),
    )
    found = [(customers[at], id_is_taken) for at, id_is_taken in rows]
    return [each for each, taken in found if not taken], [each for each, taken in found if taken]


def _admit(tx: Tx, customers: list[Customer]) -> None:
    for account_id in tx.column(
        "SELECT accounts.id FROM json_each(:emails) JOIN accounts ON email = value",
        emails=json.dumps([customer.email for customer in customers]),
    ):
        intents.revoke_links(tx, account_id)
    # An id from an earlier export is kept, unless it has been used here.
    tx.run_many(
        """INSERT INTO accounts
               (email, state, imported, external_id, password_hash, imported_cost, created_at, public_id)
           VALUES (:email, :state, 1, :external_id, :password_hash, :imported_cost, :now,
                   iif(:public_id IS NULL OR :public_id IN erasures
                           OR EXISTS (SELECT 1 FROM accounts WHERE public_id = :public_id),
                       lower(hex(randomblob(12))), :public_id))
           ON CONFLICT (email) DO UPDATE SET
               email = :email, state = :state, imported = 1, external_id = :external_id,
               password_hash = :password_hash, imported_cost = :imported_cost, public_id = excluded.public_id""",
        [customer._asdict() for customer in customers],
    )
