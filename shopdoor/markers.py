"""When something last happened to the database as a whole."""

from typing import Literal

from shopdoor.database import Tx

Marker = Literal["rebuild_owed", "rebuilt", "clock_seen", "clock_trusted"]


def read(tx: Tx, name: Marker) -> int | None:
    at: int | None = tx.value("SELECT at FROM markers WHERE name = :name", name=name)
    return at


def write(tx: Tx, name: Marker, at: int) -> None:
    tx.run("REPLACE INTO markers VALUES (:name, :at)", name=name, at=at)
