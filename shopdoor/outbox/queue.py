"""The queue is the intents that are mailed and have a `due_at`: the time at which the sender next looks at them.

They go by priority, which starts as the purpose's. A signup that waits for room under the shop's cap has SIGNUP plus
its client's earlier posts, so that a busy client's signups go last.
"""

from shopdoor.clock import MINUTE
from shopdoor.database import Tx
from shopdoor.outbox.rows import NORMAL, SIGNUP, URGENT, Intent
from shopdoor.outbox.signup_cap import Room

_UNSETTLED = "SELECT intent_id FROM attempts WHERE outcome = 'unknown' AND settled = 0"
_UNCAPPED = f"mailed = 1 AND priority IN ({URGENT}, {NORMAL})"
_CAPPED = f"mailed = 1 AND priority >= {SIGNUP}"
# Asked for a moment ago, by one of a client's first three posts.
_MAY_USE_RESERVE = f"mailed = 1 AND priority IN {(SIGNUP, SIGNUP + 1, SIGNUP + 2)} AND due_at > :now - {5 * MINUTE}"


def schedule(tx: Tx, intent_id: int, due_at: int | None, *, behind_signup_cap: bool = False) -> None:
    """A signup moves out from behind the shop's cap unless told to stay: a retry is no new mail, and needs no room."""
    tx.run(
        f"""UPDATE intents SET due_at = :due, priority = iif(:capped, {SIGNUP} + earlier_posts, min(priority, {NORMAL}))
            WHERE id = :id AND state = 'active'""",
        id=intent_id,
        due=due_at,
        capped=behind_signup_cap,
    )


def wake(tx: Tx, intent_id: int) -> None:
    """Have the sender look again, because something has changed."""
    update = "UPDATE intents SET due_at = min(coalesce(due_at, :now), :now) WHERE id = :id AND state = 'active'"
    tx.run(update, id=intent_id)


def wake_postponed(tx: Tx) -> None:
    tx.run(f"UPDATE intents SET due_at = :now WHERE {_UNCAPPED} AND due_at > :now")


def due(tx: Tx, limit: int, signups: Room, by: int | None = None) -> list[Intent]:
    """In the order of sending."""
    select = "SELECT * FROM intents WHERE {} AND due_at <= :by ORDER BY priority, due_at {} LIMIT :limit"
    found = tx.rows(Intent, select.format(_UNCAPPED, ""), by=by or tx.now, limit=limit)
    if room := min(limit - len(found), signups.mails):
        capped = select.format(_MAY_USE_RESERVE, "DESC") if signups.in_reserve else select.format(_CAPPED, "")
        found += tx.rows(Intent, capped, by=by or tx.now, limit=room)
    return found


def postponed(tx: Tx) -> list[Intent]:
    """Those that wait for a later time, or have an unsettled unknown."""
    later = f"SELECT id FROM intents WHERE {_UNCAPPED} AND due_at > :now"
    return tx.rows(Intent, f"SELECT * FROM intents WHERE state = 'active' AND id IN ({later} UNION {_UNSETTLED})")


def unsettled_since(tx: Tx, ended_before: int, limit: int) -> list[Intent]:
    select = f"SELECT * FROM intents WHERE expires_at > :now AND id IN ({_UNSETTLED} AND ended_at < :t LIMIT :limit)"
    return tx.rows(Intent, select, t=ended_before, limit=limit)


def size(tx: Tx) -> int:
    """Active intents that are queued, in flight or unsettled."""
    return int(
        tx.value(
            f"""SELECT (SELECT count(*) FROM intents WHERE mailed = 1 AND due_at NOT NULL) + count(*) FROM intents
                WHERE id IN ({_UNSETTLED} UNION ALL SELECT intent_id FROM attempts WHERE outcome = 'submitting')
                  AND state = 'active' AND due_at IS NULL"""
        )
    )
