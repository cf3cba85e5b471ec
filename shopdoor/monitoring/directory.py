"""Finding and counting customers. Strangers are not customers."""

import re
import unicodedata
from typing import NamedTuple

from shopdoor.accounts.rows import Account
from shopdoor.clock import DAY
from shopdoor.database import Tx

STATES = ("active", "unconfirmed", "disabled")
_PENDING = "(state IN ('stranger', 'unconfirmed'))"  # as the index accounts_by_age spells it


class Headcount(NamedTuple):
    customers: int
    new_this_week: int
    unconfirmed: int


def headcount(tx: Tx) -> Headcount:
    count = f"SELECT count(*) FROM accounts WHERE {_PENDING}"
    return Headcount(
        tx.value(f"SELECT (SELECT count(*) FROM accounts) - ({count} = 1)"),  # far quicker than counting the rest
        tx.value(f"{count} = 0 AND created_at > :since", since=tx.now - 7 * DAY),
        tx.value(f"{count} = 1 AND +state = 'unconfirmed'"),  # without "+", SQLite passes over the index
    )


def as_stored(text: str) -> str:
    """An address or a part of one, with each international label of a domain in its IDNA form."""

    def encoded(label: re.Match[str]) -> str:
        letters = unicodedata.normalize("NFC", label[0].lower())
        return label[0] if label[0].isascii() else f"xn--{letters.encode('punycode').decode()}"

    return re.sub(r"[^@.]+", encoded, text)


def exactly(tx: Tx, text: str) -> list[Account]:
    """Those with this whole address, id in the shop or imported id."""
    select = """SELECT * FROM accounts WHERE (email = :email OR public_id = lower(:text) OR external_id = :text)
                AND +state <> 'stranger' ORDER BY id DESC LIMIT 25"""
    return tx.rows(Account, select, email=as_stored(text), text=text)


def matching(tx: Tx, part: str, state: str, before_id: int | None, limit: int) -> list[Account]:
    """Those with this part in their address, in this state or (if it is empty) any. The newest first."""
    pattern = "%" + re.sub(r"[%_\\]", r"\\\g<0>", as_stored(part)) + "%"
    select = f"""SELECT * FROM accounts WHERE id < :before AND {"state = :state AND" if state else ""}
                   email LIKE :pattern ESCAPE '\\' AND state <> 'stranger' ORDER BY id DESC LIMIT :limit"""
    return tx.rows(Account, select, pattern=pattern, state=state, before=before_id or 2**62, limit=limit)
