"""What the sender cannot do at present. The alerts read these rows."""

from typing import Literal

from shopdoor.database import Row, Tx

Source = Literal["connect", "submit", "rate", "lookup", "template"]


def report(tx: Tx, source: Source, reason: str, at: int | None = None) -> None:
    tx.run("REPLACE INTO troubles VALUES (:source, :reason, :at)", source=source, reason=reason, at=at or tx.now)


def clear(tx: Tx, source: Source) -> None:
    tx.run("DELETE FROM troubles WHERE source = :source", source=source)


def current(tx: Tx) -> dict[str, Row]:
    return {row.source: row for row in tx.all("SELECT * FROM troubles")}
