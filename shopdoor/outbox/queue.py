"""The queue is the intents that are mailed and have a `due_at`: the time at which the sender next looks at them.

They go by priority, which starts as the purpose's. Signups go last, those from a busy client last of all, and under a
cap for the whole shop, which keeps a bot from using it to mail strangers. A third of that cap is a reserve. It is given
out slowly, to people who have just signed up from a client that has posted little, so that real signups get mail.
"""

from typing import NamedTuple

from shopdoor.clock import HOUR, MINUTE, SECOND
from shopdoor.database import Tx
from shopdoor.outbox.rows import NORMAL, SIGNUP, URGENT, Intent

RESERVE_GAP = 30 * SECOND
UNSETTLED = "SELECT intent_id FROM attempts WHERE outcome = 'unknown' AND settled = 0"
_UNCAPPED = f"mailed = 1 AND priority IN ({URGENT}, {NORMAL})"
_CAPPED = f"mailed = 1 AND priority >= {SIGNUP}"
# Asked for a moment ago, by one of a client's first three posts.
_MAY_USE_RESERVE = f"mailed = 1 AND priority IN {(SIGNUP, SIGNUP + 1, SIGNUP + 2)} AND due_at > :now - {5 * MINUTE}"


class Allowance(NamedTuple):
    """How many signup mails may go now."""

    mails: int = 0
    in_reserve: bool = False


def signup_allowance(tx: Tx, cap: int) -> Allowance:
    [(sent, last)] = tx.tuples(f"SELECT count(*), max(at) FROM link_mails WHERE signup = 1 AND at > :now - {HOUR}")
    unreserved = cap - cap // 3
    if sent < unreserved:
        return Allowance(unreserved - sent)
    return Allowance(int(sent < cap and (sent == unreserved or last <= tx.now - RESERVE_GAP)), in_reserve=True)


def schedule(tx: Tx, intent_id: int, due_at: int | None, *, behind_signup_cap: bool = False) -> None:
    """A signup moves out from behind the shop's cap unless told to stay, since a retry is no new mail."""
    update = f"""UPDATE intents SET due_at = :due,
                                    priority = iif(:capped, {SIGNUP} + earlier_posts, min(priority, {NORMAL}))
                 WHERE id = :id AND state = 'active'"""
    tx.run(update, id=intent_id, due=due_at, capped=behind_signup_cap)


def wake(tx: Tx, intent_id: int) -> None:
    """Have the sender look again, because something has changed."""
    update = "UPDATE intents SET due_at = min(coalesce(due_at, :now), :now) WHERE id = :id AND state = 'active'"
    tx.run(update, id=intent_id)


def due(tx: Tx, limit: int, signups: Allowance, by: int | None = None) -> list[Intent]:
    """In the order of sending."""
    select = "SELECT * FROM intents WHERE {} AND due_at <= :by ORDER BY priority, due_at {} LIMIT :limit"
    found = tx.rows(Intent, select.format(_UNCAPPED, ""), by=by or tx.now, limit=limit)
    if more := min(limit - len(found), signups.mails):
        capped = select.format(_MAY_USE_RESERVE, "DESC") if signups.in_reserve else select.format(_CAPPED, "")
        found += tx.rows(Intent, capped, by=by or tx.now, limit=more)
    return found


def postponed(tx: Tx) -> list[Intent]:
    """Those that wait for a later time, or have an unsettled unknown."""
    later = f"SELECT id FROM intents WHERE {_UNCAPPED} AND due_at > :now"
    return tx.rows(Intent, f"SELECT * FROM intents WHERE state = 'active' AND id IN ({later} UNION {UNSETTLED})")


def size(tx: Tx) -> int:
    """Active intents that are queued, in flight or unsettled."""
    count = f"""SELECT (SELECT count(*) FROM intents WHERE mailed = 1 AND due_at NOT NULL) + count(*) FROM intents
                WHERE id IN ({UNSETTLED} UNION ALL SELECT intent_id FROM attempts WHERE outcome = 'submitting')
                  AND state = 'active' AND due_at IS NULL"""
    return int(tx.value(count))
