"""What the sender cannot do at present. The alerts read these rows."""

from typing import Literal

from msgspec import Struct

from shopdoor.database import Tx

Source = Literal["connect", "submit", "rate", "lookup", "template"]


class Fault(Struct, frozen=True):
    source: Source
    reason: str
    at: int


def report(tx: Tx, source: Source, reason: str, at: int | None = None) -> None:
    tx.run("REPLACE INTO faults VALUES (:source, :reason, :at)", source=source, reason=reason, at=at or tx.now)


def clear(tx: Tx, source: Source) -> bool:
    """True if there was such a fault."""
    return bool(tx.run("DELETE FROM faults WHERE source = :source", source=source))


def current(tx: Tx) -> dict[Source, Fault]:
    return {fault.source: fault for fault in tx.rows(Fault, "SELECT * FROM faults")}
