"""The counts, lists and search behind the admin pages. Strangers are not customers."""

import json
import re
import unicodedata
from bisect import bisect_left
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from shopdoor import audit
from shopdoor.accounts.rows import Account
from shopdoor.clock import DAY, HOUR, SECOND, local
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.outbox import intents, queue
from shopdoor.outbox.plan import Action, Rules, load_history, next_step
from shopdoor.outbox.rows import Intent
from shopdoor.transports import transport_for

PAGE = 25
MOST_REQUESTS = 10_000  # behind the figures of who gets stuck
STAGES = {"began": "Began", "finished": "Finished", "unsent": "Mail not sent", "bounced": "Bounced"}
STAGES |= {"unopened": "Never opened", "opened": "Opened, not finished"}


def start_of(day: date, zone: tzinfo | None) -> int:
    return int(datetime.combine(day, time(), zone).timestamp() * SECOND)


def recent_days(tx: Tx, zone: tzinfo | None) -> dict[date, dict[str, int]]:
    days = [local(tx.now, zone).date() - timedelta(ago) for ago in reversed(range(14))]
    return {day: outcomes(tx, start_of(day, zone), start_of(day + timedelta(1), zone)) for day in days}


def last_turned_away(tx: Tx) -> int | None:
    """When, in the last day, a visitor last reached a form's limit. What they asked for after that left no record."""
    latest = audit.select(tx, "event = 'client_limited'", 1)
    return latest[0].at if latest and latest[0].at > tx.now - DAY else None


def audit_page(
    tx: Tx, event: str, account_id: int | None, admins_only: bool, until: int | None, before_id: int | None
) -> list[audit.Entry]:
    """Newest first, and one more than a page if there are older ones."""
    last_id = tx.value("SELECT max(id) FROM audit") or 0
    below = before_id or last_id + 1
    if until is not None:  # ids follow time, which saves an index that every request would pay for
        at_of = "SELECT at FROM audit WHERE id >= :id ORDER BY id LIMIT 1"
        below = min(below, bisect_left(range(last_id + 1), until, key=lambda id: tx.value(at_of, id=id)))
    tests = ["id < :below"]
    if account_id is not None:
        tests.append("account_id = :account")
    if admins_only:
        tests.append("admin_id NOT NULL")
    if event:  # "+" leaves the choice to the narrower index, where there is one
        tests.append("+event = :event" if len(tests) > 1 else "event = :event")
    return audit.select(tx, " AND ".join(tests), PAGE + 1, account=account_id, event=event, below=below)


STATES = ("active", "unconfirmed", "disabled")
_PENDING = "(state IN ('stranger', 'unconfirmed'))"  # as the index accounts_by_age spells it


def headcount(tx: Tx) -> dict[str, int]:
    count = f"SELECT count(*) FROM accounts WHERE {_PENDING}"
    return {
        "customers": tx.value(f"SELECT (SELECT count(*) FROM accounts) - ({count} = 1)"),  # far quicker than the rest
        "new_this_week": tx.value(f"{count} = 0 AND created_at > :since", since=tx.now - 7 * DAY),
        "unconfirmed": tx.value(f"{count} = 1 AND +state = 'unconfirmed'"),  # without "+", SQLite passes over the index
    }


def as_stored(text: str) -> str:
    """An address or a part of one, with each international label of a domain in its IDNA form."""

    def encoded(label: re.Match[str]) -> str:
        letters = unicodedata.normalize("NFC", label[0].lower())
        return label[0] if label[0].isascii() else f"xn--{letters.encode('punycode').decode()}"

    return re.sub(r"[^@.]+", encoded, text)


def named(tx: Tx, home: Home, text: str) -> list[Account]:
    """Those with this whole address, id in the shop, imported id or #number, or who wait to move to this address."""
    moves = tx.rows(Intent, "SELECT * FROM intents WHERE state = 'active' AND purpose IN ('move', 'recovery')")
    payloads = ((each.account_id, intents.unseal(tx, home.keys, each)) for each in moves if each.link_works(tx.now))
    ids = [id for id, payload in payloads if payload and payload.recipient.lower() == as_stored(text).lower()]
    select = """SELECT * FROM accounts WHERE +state <> 'stranger' AND (email = :email OR public_id = lower(:text)
                OR external_id = :text OR id IN (SELECT value FROM json_each(:ids))) ORDER BY id DESC LIMIT 25"""
    return tx.rows(Account, select, email=as_stored(text), text=text, ids=json.dumps([*ids, account_number(text)]))


def account_number(text: str) -> int | None:
    """A bare number is an imported id."""
    return int(text[1:]) if re.fullmatch(r"#[0-9]{1,15}", text) else None


def matching(tx: Tx, part: str, state: str, ids: list[int] | None, before_id: int | None) -> list[Account]:
    """A page and one more, the newest first, of those with this part in their address, and any given state and ids."""
    pattern = "%" + re.sub(r"[%_\\]", r"\\\g<0>", as_stored(part)) + "%"
    tests = "state = :state AND " * bool(state) + "id IN (SELECT value FROM json_each(:ids)) AND " * (ids is not None)
    select = f"""SELECT * FROM accounts WHERE id < :before AND {tests} email LIKE :pattern ESCAPE '\\'
                 AND state <> 'stranger' ORDER BY id DESC LIMIT {PAGE + 1}"""
    return tx.rows(Account, select, pattern=pattern, state=state, ids=json.dumps(ids), before=before_id or 2**62)


def outcomes(tx: Tx, start: int = 0, end: int = 2**62) -> dict[str, int]:
    """Of the attempts that began in this period."""
    count = """SELECT count(*) FROM attempts
               WHERE outcome <> 'submitting' AND outcome = :outcome AND started_at >= :start AND started_at < :end"""
    return {each: tx.value(count, outcome=each, start=start, end=end) for each in ("accepted", "not_sent", "unknown")}


def totals(tx: Tx, home: Home) -> dict[str, int]:
    """Over the rows that are retained. Intents that are never mailed are in none of them."""
    [(asked, used)] = tx.tuples("SELECT count(*), count(*) FILTER (WHERE state = 'used') FROM intents WHERE mailed")
    # A double click is in the queue until the sender has looked at it, but no mail is due for it.
    rules, due = Rules.of(transport_for(home.settings)), queue.due(tx, 50, queue.Allowance())
    steps = [next_step(load_history(tx, home.keys, intent), rules, tx.now) for intent in due]
    return {
        "intents": asked,
        "outstanding": queue.size(tx) - sum(step.action is Action.NOTHING for step in steps),
        "attempts": tx.value("SELECT count(*) FROM attempts"),
        **outcomes(tx),
        "unknown_unsettled": tx.value(f"SELECT count(*) FROM ({queue.UNSETTLED})"),
        "redemptions": used,
        "leases_recovered": tx.value("SELECT count(*) FROM leases WHERE state = 'recovered'"),
    }


class Journey(NamedTuple):
    account_id: int  # below 0 once the account is removed
    purpose: str
    days_ago: float
    stage: str
    took: int


def journeys(tx: Tx) -> list[Journey]:
    """How far each person came with their latest signup or reset of the last 30 days, however many links it took."""
    sent = """FROM attempts WHERE intent_id = recent.id AND +outcome <> 'not_sent'
              AND NOT EXISTS (SELECT 1 FROM resolutions WHERE attempt_id = id AND kind = 'absent')"""
    select = f"""SELECT id, account_id, purpose, created_at, expires_at, iif(state = 'used', closed_at, 0),
            CASE WHEN opened_at THEN 3 WHEN NOT EXISTS (SELECT 1 {sent}) THEN 0 ELSE 1 + EXISTS (SELECT 1 {sent}
                 AND NOT EXISTS (SELECT 1 FROM deliveries WHERE attempt_id = id AND status = 'bounced')) END
        FROM (SELECT * FROM intents WHERE mailed ORDER BY id DESC LIMIT {MOST_REQUESTS}) AS recent
        WHERE purpose IN ('verify', 'reset') AND created_at > :now - {30 * DAY} ORDER BY id"""
    people: dict[tuple[int, str], tuple[int, int, int, int]] = {}
    for intent_id, account_id, purpose, began, expires, finished, furthest in tx.tuples(select):
        earlier = people.get(key := (account_id or -intent_id, purpose))
        if earlier and began < (earlier[1] or earlier[3] + HOUR):  # the same try goes on
            began, finished, furthest = earlier[0], finished or earlier[1], max(furthest, earlier[2])
        people[key] = began, finished, furthest, expires
    return [
        Journey(id, purpose, (tx.now - began) / DAY, "finished" if end else list(STAGES)[2 + furthest], end - began)
        for (id, purpose), (began, end, furthest, _) in people.items()
    ]
