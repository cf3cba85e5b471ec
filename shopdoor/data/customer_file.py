"""The customers in a shop's file. All of it is read first, because a later row can put an earlier one in doubt."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from shopdoor.accounts import hashes, passwords
from shopdoor.addresses import clean_address
from shopdoor.clock import SECOND
from shopdoor.data.columns import ALLOWED, BARRED, EMPTY, NO, YES, Columns, fold
from shopdoor.data.tables import Row, unescape_cell
from shopdoor.errors import Problem


class Customer(NamedTuple):
    line: int
    fault: str | None = None  # why the row is left out
    email: str | None = None
    external_id: str | None = None
    # Of the rows with one address, the highest kind and then the most complete is the customer's.
    kind: int = 0  # a guest, a deleted account, an account
    completeness: int = 0
    state: str = "active"
    public_id: str | None = None
    password_hash: str | None = None
    imported_cost: str | None = None
    email_verified: bool = False
    created_at: int | None = None


def read_customers(rows: Iterable[Row], columns: Columns, encoding_is_a_guess: bool) -> Iterator[Customer]:
    """In the file's order. They wait in a nameless temporary database, so that a long file takes no more memory."""
    filled = (row for row in rows if row.fault or "".join(row.cells).strip())
    customers = (_customer(row, columns, encoding_is_a_guess) for row in filled)
    waiting = sqlite3.connect("")
    try:
        waiting.execute(f"CREATE TABLE rows (line INTEGER PRIMARY KEY, {', '.join(Customer._fields[1:])})")
        waiting.executemany(f"INSERT INTO rows VALUES ({', '.join('?' * len(Customer._fields))})", customers)
        _settle_shared_addresses(waiting)
        _refuse_shared_ids(waiting)
    except sqlite3.OperationalError as error:
        raise Problem(f"The temporary folder cannot hold the rows: {error}. Set TMPDIR to another.") from None
    return map(Customer._make, waiting.execute("SELECT * FROM rows ORDER BY line"))


def _customer(row: Row, columns: Columns, encoding_is_a_guess: bool) -> Customer:
    width = len(columns.header)
    if row.fault or "".join(row.cells[width:]).strip():
        return Customer(row.line, row.fault or "it has more cells than the header")
    cells = [cell.strip() for cell in row.cells] + [""] * (width - len(row.cells))
    fields = {field: cells[at] for field, at in columns.single.items() if cells[at].lower() not in EMPTY}

    faults: list[str] = []
    # Code pages differ, and a wrong letter would make another valid address. Western small letters are a safe guess.
    if encoding_is_a_guess and re.search("[^\0-\x7f\xdf-\xff]", fields.get("email", "") + fields.get("id", "")):
        faults.append("the letters of the address or id depend on the encoding; pass --encoding, or save as UTF-8")
    email = _address(fields.get("email", ""), faults)
    external_id = _external_id(unescape_cell(fields.get("id", "")), faults)
    barred_by = [at for at in columns.states if _bars(columns, at, fold(cells[at]), faults)]
    created_at = _time(fields["created_at"], faults) if "created_at" in fields else None
    guest = fold(fields.get("guest", "")) in YES or fields.get("guest") == "guest"
    public_id, stored = fields.get("shopdoor_id", ""), fields.get("password", "")
    cost = hashes.cost_of(stored)
    return Customer(
        row.line,
        faults[0] if faults else None,
        email,
        external_id,
        kind=0 if guest else 1 if columns.deleting.intersection(barred_by) else 2,
        completeness=2 * bool(stored) + bool(external_id),
        state="disabled" if barred_by else "active",
        public_id=public_id if re.fullmatch(r"[0-9a-f]{24}", public_id) else None,
        password_hash=stored if cost else None,
        imported_cost=cost.label if cost and cost != passwords.OWN_COST else None,
        email_verified=fold(fields.get("email_verified", "")) in YES,
        created_at=created_at,
    )


def _address(text: str, faults: list[str]) -> str | None:
    try:
        return clean_address(unescape_cell(text))
    except Problem:
        faults.append("the address is not valid" if text else "the address is missing")
        return None


def _external_id(text: str, faults: list[str]) -> str | None:
    if len(text) > 200 or not text.isprintable() or "\ufffd" in text:
        faults.append("the id is too long or holds characters that cannot be read")
    elif re.fullmatch(r"\d([.,]\d+)?[Ee]\+\d+|[\d-]{10} 00:00:00|#[A-Z/0]+[!?]|#N/A", text):
        faults.append("a spreadsheet has rounded the id or rewritten it; use the file as the old shop exported it")
    elif whole_number := re.fullmatch(r"(\d+)[.,]00?", text):
        text = whole_number[1]
    elif re.fullmatch(r"[1-9]\d{0,2}([.,' ]\d{3})+", text):
        faults.append("a spreadsheet has put thousands separators in the id; format the column as text")
    return None if text in ("", "0") else text  # WooCommerce gives every guest the id 0


def _bars(columns: Columns, at: int, value: str, faults: list[str]) -> bool:
    yes_bars = columns.states[at] == "blocked"
    if value in YES or value in NO:
        return (value in YES) == yes_bars
    if value in ALLOWED or value in BARRED:
        return value in BARRED
    if yes_bars and re.match(r"\d{4}[-/]\d\d?[-/]\d|\d\d?[./]\d\d?[./]\d\d|\d{10}$", value):  # as in deleted_at
        return not value.startswith("0000")
    if value not in EMPTY or at not in columns.may_be_empty:
        faults.append(f"the column {columns.header[at]!r} does not say whether they may sign in; write 1 or 0 there")
    return False


def _time(text: str, faults: list[str]) -> int | None:
    try:
        time = datetime.fromisoformat(text)
        if time.tzinfo and 1970 <= time.astimezone(UTC).year < 9999:
            return int(time.timestamp() * SECOND)
    except (ValueError, OverflowError):
        pass
    faults.append("created_at is not as Shopdoor exported it; use the original file, or --ignore-column created_at")
    return None


def _settle_shared_addresses(waiting: sqlite3.Connection) -> None:
    """An account's row wins over a guest's. If rows of equal rank disagree, none is believed."""
    shared = waiting.execute(
        """SELECT * FROM rows WHERE lower(email) IN (SELECT lower(email) FROM rows GROUP BY 1 HAVING count(*) > 1)
           ORDER BY lower(email), kind DESC, completeness DESC, line"""
    )
    for _, group in groupby(map(Customer._make, shared), key=lambda row: (row.email or "").lower()):
        best, *others = group
        if rival := next((other for other in others if _contradicts(other, best)), None):
            fault = f"lines {best.line} and {rival.line} have the same address but differ; delete the wrong one"
            waiting.executemany("UPDATE rows SET fault = ? WHERE line = ?", [(fault, r.line) for r in (best, *others)])
        else:
            waiting.executemany(
                "UPDATE rows SET fault = ?, external_id = NULL, public_id = NULL WHERE line = ?",
                [(f"line {best.line} has the same address, and takes its place", other.line) for other in others],
            )


def _contradicts(other: Customer, best: Customer) -> bool:
    if other.kind < best.kind:
        return False
    if other.completeness < best.completeness:
        return (other.state, best.state) == ("disabled", "active")
    facts = [(row.state, row.fault, row.external_id, row.public_id, row.password_hash) for row in (other, best)]
    return facts[0] != facts[1]


def _refuse_shared_ids(waiting: sqlite3.Connection) -> None:
    """The shop would show each of them the orders of the other."""
    for column in ("external_id", "public_id"):
        waiting.execute(
            f"""UPDATE rows SET fault = printf('lines %d and %d have the same id; correct the wrong one', first, last)
                FROM (SELECT {column} AS id, min(line) AS first, max(line) AS last FROM rows
                      WHERE {column} NOT NULL GROUP BY 1 HAVING count(*) > 1)
                WHERE {column} = id AND fault IS NULL"""
        )
