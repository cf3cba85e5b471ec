"""The shop-wide cap on signup mail, which keeps a bot from using the shop to mail strangers.

A third of the cap is a reserve. It is given out slowly, and only to people who have just signed up from a client that
has posted little. So a bot cannot use it up in a burst, and a real signup's mail still leaves.
"""

from typing import NamedTuple

from shopdoor.clock import HOUR, SECOND
from shopdoor.database import Tx

RESERVE_GAP = 30 * SECOND


class Room(NamedTuple):
    mails: int = 0
    in_reserve: bool = False


def room(tx: Tx, cap: int) -> Room:
    [(sent, last)] = tx.tuples("SELECT count(*), max(at) FROM signup_mails WHERE at > :since", since=tx.now - HOUR)
    unreserved = cap - cap // 3
    if sent < unreserved:
        return Room(unreserved - sent)
    return Room(int(sent < cap and (sent == unreserved or last <= tx.now - RESERVE_GAP)), in_reserve=True)


def take(tx: Tx, attempt_id: int) -> None:
    tx.run("INSERT INTO signup_mails VALUES (:id, :now)", id=attempt_id)


def give_back(tx: Tx, attempt_id: int) -> None:
    tx.run("DELETE FROM signup_mails WHERE attempt_id = :id", id=attempt_id)


def purge(tx: Tx) -> None:
    tx.run("DELETE FROM signup_mails WHERE at <= :since", since=tx.now - HOUR)
