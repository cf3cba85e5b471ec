"""When the clock has run ahead and is put right, the times stored meanwhile lie in the future and hold mail up."""

from shopdoor.clock import SLACK
from shopdoor.database import Tx
from shopdoor.outbox import intents, leases


def repair(tx: Tx) -> None:
    intents.revoke_future_links(tx)
    asked_ahead = "state = 'active' AND max(asked_at, coalesce(opened_at, 0)) > :future"
    tx.run(f"UPDATE intents SET due_at = :now WHERE {asked_ahead}", future=tx.now + SLACK)
    _pull_back(tx, "intents", "asked_at resend_at opened_at", asked_ahead)
    _pull_back(tx, "intents", "asked_at opened_at", "closed_at > :future")  # not closed_at, which dates its deletion
    if _pull_back(tx, "leases", "started_at seen_at expires_at", "seen_at > :future"):
        for lease_id in leases.expired(tx):
            leases.recover(tx, lease_id)
        _pull_back(tx, "attempts", "started_at ended_at", "ended_at > :future")
        _pull_back(tx, "signup_mails", "at", "at > :future")
        _pull_back(tx, "faults", "at", "at > :future")


def _pull_back(tx: Tx, table: str, columns: str, where: str) -> int:
    """To a few minutes ago, so that whatever has happened since the correction comes after."""
    changes = ", ".join(f"{column} = iif({column} > :future, :past, {column})" for column in columns.split())
    return tx.run(f"UPDATE {table} SET {changes} WHERE {where}", future=tx.now + SLACK, past=tx.now - SLACK)
