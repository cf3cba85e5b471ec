"""Moving customers in from another system. No mail is sent, and running it again is harmless."""

import sys
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import BinaryIO, NamedTuple

from shopdoor import audit
from shopdoor.accounts import customers
from shopdoor.data.columns import Columns, Named, choose_columns, is_header
from shopdoor.data.customer_file import Customer, read_customers
from shopdoor.data.tables import open_table
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.outbox import intents

BATCH = 500  # rows to a transaction, so that the site keeps answering


class Present(NamedTuple):
    """An account, in any state, that has a row's address or one of its ids."""

    id: int
    email: str
    external_id: str | None
    public_id: str
    state: str
    takes_password: bool


@dataclass
class Import:
    home: Home
    update: bool = False
    dry_run: bool = False
    from_shop: bool = False  # then a password follows the shop's, if unused here or handed back to it

    def __post_init__(self) -> None:
        self.totals = Counter[str]()  # by the names in templates/setup/imported.txt
        with self.home.db.read() as tx:
            self._is_former = customers.former_address_matcher(tx)

    def run(self, file: BinaryIO, named: Named, encoding: str | None) -> Columns:
        """Return the columns used. The counts are in `totals`."""
        with open_table(file, partial(is_header, named=named), encoding) as table:
            columns = choose_columns(table.header, named)
            rows = read_customers(table.rows, columns, table.encoding_is_a_guess)
        audited = self.dry_run
        while batch := list(islice(rows, BATCH)):
            with self.home.db.read() if self.dry_run else self.home.db.write() as tx:
                left_out = self._take(tx, batch)
                if not audited and self.totals["imported"] + self.totals["updated"]:
                    audit.record(tx, audit.Event.imported)
                    audited = True
            for line, why in left_out:  # after the commit, since writing to a pipe can block
                print(f"line {line}: {why}", file=sys.stderr)
        return columns

    def _take(self, tx: Tx, batch: list[Customer]) -> list[tuple[int, str]]:
        totals, new, left_out = self.totals, [], []
        for row in batch:
            fault, found = row.fault, _accounts(tx, row, self.from_shop)
            account = next((each for each in found if each.email == (row.email or "").lower()), None)
            holders = [each for each in found if each.public_id == row.public_id]
            holders += [each for each in found if row.external_id and each.external_id == row.external_id]
            if fault or row.email is None:
                pass
            elif account and account.state in ("active", "disabled"):
                fault = self._bring_up_to_date(tx, row, account, found)
            elif holders:
                fault = "a customer with another address has this id; they may have changed address"
                if self.update and (holders[0].public_id == row.public_id or self._is_former(row.email)):
                    # It is the same person, who cannot shed a ban by moving.
                    self._bring_up_to_date(tx, row, holders[0], found)
                    fault = None
            elif self._is_former(row.email) or (row.public_id and tx.value("SELECT :id IN erasures", id=row.public_id)):
                totals["gone"] += 1
                left_out.append((row.line, "this customer was erased here, or has changed address"))
            else:
                new.append(row)
                if account and not self.dry_run:
                    intents.revoke_links(tx, account.id)
            if fault:
                totals["bad"] += 1
                left_out.append((row.line, fault))
        if not self.dry_run:
            _admit(tx, new)
        totals["imported"] += len(new)
        totals["disabled"] += sum(row.state == "disabled" for row in new)
        totals["without_password"] += sum(row.password_hash is None for row in new)
        return left_out

    def _bring_up_to_date(self, tx: Tx, row: Customer, account: Present, found: list[Present]) -> str | None:
        """Fill what is empty and apply a ban. Return a fault if the row's id cannot be this customer's."""
        other_id = row.external_id and account.external_id not in (None, row.external_id)
        holders = {each for each in found if row.external_id and each.external_id == row.external_id}
        clash = other_id or holders - {account}
        # An address that somebody has left may be another person's by now.
        fills = {} if clash or self._is_former(row.email or "") else _missing(row, account)
        ban = (row.state, account.state) == ("disabled", "active")
        if self.update and (fills or ban):
            self.totals["updated"] += 1
            if fills and not self.dry_run:
                assignments = ", ".join(f"{column} = :{column}" for column in fills)
                tx.run(f"UPDATE accounts SET {assignments} WHERE id = :id", id=account.id, **fills)
            if ban and not self.dry_run:
                customers.disable(tx, account.id, None)
        elif not (self.update and clash):
            self.totals["already_here"] += 1
            self.totals["could_update"] += bool(fills or ban)
        if self.update and clash:
            return "this customer has another id here" if other_id else "another customer has this id"
        return None


def _missing(row: Customer, account: Present) -> dict[str, object]:
    fills: dict[str, object] = {}
    if row.external_id and not account.external_id:
        fills["external_id"] = row.external_id
    if row.password_hash and account.takes_password:
        fills |= {"password_hash": row.password_hash, "imported_cost": row.imported_cost}
    return fills


def _accounts(tx: Tx, row: Customer, from_shop: bool) -> list[Present]:
    select = """SELECT id, lower(email), external_id, public_id, state,
                       imported AND NOT email_verified AND (password_hash IS NULL
                           OR (:from_shop AND imported_cost NOT NULL AND password_hash <> :password_hash))
                       OR :from_shop AND password_hash IS NOT :password_hash
                           AND 'handed_back' IN (SELECT name FROM markers)
                FROM accounts WHERE email = :email OR external_id = :external_id OR public_id = :public_id"""
    return list(map(Present._make, tx.tuples(select, from_shop=from_shop, **row._asdict())))


def _admit(tx: Tx, new: list[Customer]) -> None:
    """An unconfirmed signup for the same address gives way."""
    tx.run_many(
        """INSERT INTO accounts (email, state, imported, external_id, password_hash, imported_cost, email_verified,
                                 created_at, public_id)
           VALUES (:email, :state, 1, :external_id, :password_hash, :imported_cost, :email_verified,
                   min(coalesce(:created_at, :now), :now), coalesce(:public_id, lower(hex(randomblob(12)))))
           ON CONFLICT (email) DO UPDATE SET
               email = :email, state = :state, imported = 1, external_id = :external_id, password_hash = :password_hash,
               imported_cost = :imported_cost, email_verified = :email_verified, created_at = excluded.created_at,
               public_id = excluded.public_id""",
        [row._asdict() for row in new],
    )
