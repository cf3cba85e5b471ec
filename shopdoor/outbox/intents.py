"""An intent is what the shop means to tell one account for one purpose, with its link if it has one."""

from enum import IntEnum
from typing import Literal, NamedTuple

from shopdoor.clock import DAY
from shopdoor.database import Row, Tx
from shopdoor.keys import Keys, new_token
from shopdoor.outbox import resolutions

Purpose = Literal["verify", "reset", "move", "password_notice", "move_notice"]

# Replaced or not, a link that may be in somebody's inbox works until the time that its mail stated.
LINK_STANDS = "state IN ('active', 'superseded', 'unreadable')"


class Lane(IntEnum):
    URGENT = 0
    ORDINARY = 1
    SIGNUP = 2  # subject to the shop-wide cap
    SILENT = 3  # never mailed: it exists so that every address costs the same work


class Payload(NamedTuple):
    recipient: str
    token: str


def _binding(account_id: int, purpose: str, token_hash: bytes | None) -> bytes:
    return f"{account_id} {purpose} ".encode() + (token_hash or b"")


def unseal(keys: Keys, intent: Row) -> Payload | None:
    """`intent` is a row of intents with its payload's `sealed` column."""
    sealed = (intent.sealed or b"")[len(keys.label) :]
    text = keys.payload.unseal(sealed, _binding(intent.account_id, intent.purpose, intent.token_hash))
    return None if text is None else Payload(*text.split(" "))


def _upsert(tx: Tx, keys: Keys, account_id: int, purpose: Purpose, payload: Payload, lane: Lane, lifetime: int) -> int:
    token_hash = keys.link(payload.token) if payload.token else None
    intent_id: int = tx.value(
        """INSERT INTO intents
               (account_id, purpose, generation, token_hash, lane, due_at, created_at, asked_at, expires_at)
           SELECT :account, :purpose, coalesce(max(generation), 0) + 1, :hash, :lane, :now, :now, :now, :now + :lifetime
           FROM intents WHERE account_id = :account AND purpose = :purpose
           ON CONFLICT (account_id, purpose) WHERE state = 'active' DO UPDATE SET
               asked_at = max(asked_at, :now),
               due_at = iif((lane < 3 OR :lane = 3) AND due_at < :now, due_at, :now),
               lane = min(lane, :lane),
               token_hash = token_hash  -- rewrites its index, so that a repeat takes as long as a first request
           RETURNING id""",
        account=account_id,
        purpose=purpose,
        hash=token_hash,
        lane=int(lane),
        lifetime=lifetime,
    )
    tx.run(
        "INSERT INTO payloads VALUES (:intent, :sealed) ON CONFLICT DO NOTHING",
        intent=intent_id,
        sealed=keys.label + keys.payload.seal(" ".join(payload), _binding(account_id, purpose, token_hash)),
    )
    return intent_id


def ask(tx: Tx, keys: Keys, account_id: int, purpose: Purpose, recipient: str, lane: Lane, lifetime: int) -> int:
    """Ask for a link. An active intent keeps its link and the fresh token is dropped, so a repeat costs the same."""
    stale = tx.one(
        """SELECT id, expires_at FROM intents LEFT JOIN payloads ON intent_id = id
           WHERE account_id = :account AND purpose = :purpose AND state = 'active'
             AND (10 * (expires_at - :now) <= expires_at - created_at OR substr(sealed, 1, 4) IS NOT :label)""",
        account=account_id,
        purpose=purpose,
        label=keys.label,
    )
    if stale:
        (expire if stale.expires_at <= tx.now else supersede)(tx, stale.id)
    return _upsert(tx, keys, account_id, purpose, Payload(recipient, new_token()), lane, lifetime)


def notify(tx: Tx, keys: Keys, account_id: int, purpose: Purpose, recipient: str) -> None:
    if older := active(tx, account_id, purpose):
        supersede(tx, older.id)
    _upsert(tx, keys, account_id, purpose, Payload(recipient, ""), Lane.ORDINARY, DAY)


def active(tx: Tx, account_id: int, purpose: Purpose) -> "Row | None":
    return tx.one(
        """SELECT * FROM intents LEFT JOIN payloads ON intent_id = id
           WHERE account_id = :account AND purpose = :purpose AND state = 'active'""",
        account=account_id,
        purpose=purpose,
    )


def schedule(tx: Tx, intent_id: int, due_at: int | None, lane: Lane) -> None:
    tx.run(
        """UPDATE intents SET due_at = :due, lane = :lane
           WHERE id = :id AND state = 'active' AND (due_at IS NOT :due OR lane <> :lane)""",
        id=intent_id,
        due=due_at,
        lane=int(lane),
    )


def wake(tx: Tx, intent_id: int) -> None:
    """Have the sender look again, because something has changed."""
    tx.run(
        "UPDATE intents SET due_at = min(coalesce(due_at, :now), :now) WHERE id = :id AND state = 'active'",
        id=intent_id,
    )


def note_opened(tx: Tx, intent_id: int) -> None:
    # An opening follows the attempts on record, even if the clock has stepped back since.
    tx.run(
        """UPDATE intents SET opened_at =
               max(:now, (SELECT coalesce(max(started_at), 0) + 1 FROM attempts WHERE intent_id = :id))
           WHERE id = :id""",
        id=intent_id,
    )
    if resolutions.settle_by_link(tx, intent_id):
        wake(tx, intent_id)


def _close(tx: Tx, intent_id: int, state: str, expected: str = "state = 'active'") -> bool:
    closed = tx.run(
        f"UPDATE intents SET state = :state, closed_at = :now, due_at = NULL WHERE id = :id AND {expected}",
        id=intent_id,
        state=state,
    )
    resolutions.settle_by_link(tx, intent_id)
    return bool(closed)


def use(tx: Tx, intent_id: int) -> bool:
    """Of any number of callers, one gets True."""
    return _close(tx, intent_id, "used", f"{LINK_STANDS} AND expires_at > :now")


def supersede(tx: Tx, intent_id: int) -> None:
    _close(tx, intent_id, "superseded")


def expire(tx: Tx, intent_id: int) -> None:
    unsent = tx.value(
        """SELECT lane < 3 AND due_at IS NOT NULL AND token_hash IS NOT NULL
                  AND NOT EXISTS (SELECT 1 FROM attempts WHERE intent_id = :id AND outcome <> 'not_sent')
           FROM intents WHERE id = :id""",
        id=intent_id,
    )
    _close(tx, intent_id, "unsent" if unsent else "expired")


def finish_notice(tx: Tx, intent_id: int) -> None:
    _close(tx, intent_id, "done")


def give_up_unreadable(tx: Tx, intent_id: int) -> None:
    _close(tx, intent_id, "unreadable")


def _revoke(tx: Tx, which: str, **values: object) -> None:
    for intent_id in tx.column(
        f"SELECT id FROM intents WHERE {which} AND (state = 'active' OR ({LINK_STANDS} AND expires_at > :now))",
        **values,
    ):
        _close(tx, intent_id, "revoked", LINK_STANDS)


def revoke_links(tx: Tx, account_id: int, purpose: Purpose | None = None) -> None:
    """End an account's links, or those for one purpose. Its notices still go out."""
    which = "account_id = :account AND token_hash IS NOT NULL AND purpose = coalesce(:purpose, purpose)"
    _revoke(tx, which, account=account_id, purpose=purpose)


def revoke_account(tx: Tx, account_id: int) -> None:
    _revoke(tx, "account_id = :account", account=account_id)


def revoke_everything(tx: Tx) -> None:
    _revoke(tx, "true")
