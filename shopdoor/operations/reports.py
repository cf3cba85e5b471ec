"""The counts and lists behind `shopdoor status` and the admin pages."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from shopdoor.clock import SECOND, local
from shopdoor.database import Row, Tx
from shopdoor.operations import story, wording
from shopdoor.operations.alerts import Flow, current_flow
from shopdoor.sending.history import ATTEMPT_COLUMNS, mail_key
from shopdoor.sending.transports.contract import message_id
from shopdoor.settings import Settings

PAGE = 25
OUTCOMES = ("accepted", "not_sent", "unknown")
_SLOT = 900_000  # as in schema.sql


def counts(tx: Tx, flow: Flow) -> dict[str, int]:
    """Over the retained rows."""
    tallied = {name: n for name, n in tx.all("SELECT name, sum(n) FROM tallies GROUP BY name")}
    outcomes = {name: tallied.get(name, 0) for name in OUTCOMES}
    in_flight = tx.value("SELECT count(*) FROM attempts WHERE outcome = 'submitting'")
    return {
        "intents": tallied.get("intents", 0),
        "outstanding": flow.outstanding,
        "attempts": sum(outcomes.values()) + in_flight,
        **outcomes,
        "unknown_unsettled": tx.value("SELECT count(*) FROM attempts WHERE outcome = 'unknown' AND settled = 0"),
        "redemptions": tallied.get("redemptions", 0),
        "leases_recovered": tx.value("SELECT count(*) FROM leases WHERE state = 'recovered'"),
    }


def start_of(day: date, zone: tzinfo | None) -> int:
    return int(datetime.combine(day, time(), zone).timestamp() * SECOND)


def recent_days(tx: Tx, zone: tzinfo | None, days: int = 14) -> dict[date, dict[str, int]]:
    today = local(tx.now, zone).date()
    by_day = {}
    for day in (today - timedelta(ago) for ago in reversed(range(days))):
        rows = tx.all(
            """SELECT name, sum(n) FROM tallies WHERE name IN ('accepted', 'not_sent', 'unknown')
               AND slot >= :start AND slot < :end GROUP BY name""",
            start=start_of(day, zone) // _SLOT,
            end=start_of(day + timedelta(1), zone) // _SLOT,
        )
        by_day[day] = dict.fromkeys(OUTCOMES, 0) | {name: n for name, n in rows}
    return by_day


class Unknown(NamedTuple):
    attempt: Row  # with its intent's purpose and its account's id and address
    correlation: str
    outlook: str
    open_to_decide: bool


def unknown_attempts(tx: Tx, settings: Settings, page: int) -> tuple[list[Unknown], bool]:
    """Unsettled first, then newest first; and whether there is a further page."""
    rows = tx.all(
        f"""SELECT {ATTEMPT_COLUMNS}, purpose, intents.created_at, expires_at, token_hash, account_id, email,
                   (SELECT max(correlation) FROM resolutions WHERE attempt_id = attempts.id) AS found_as,
                   (SELECT max(id) FROM attempts AS each
                    WHERE each.intent_id = intents.id AND +outcome = 'unknown') AS latest_unknown
            FROM attempts JOIN intents ON intents.id = intent_id LEFT JOIN accounts ON accounts.id = account_id
            WHERE attempts.id IN (SELECT id FROM attempts WHERE outcome = 'unknown'
                                  ORDER BY settled, id DESC LIMIT :size + 1 OFFSET :size * (:page - 1))
            ORDER BY settled, attempts.id DESC""",
        size=PAGE,
        page=page,
    )
    flow, times = current_flow(tx, settings), wording.Times(tx.now, settings.zone)
    unknowns = []
    for row in rows[:PAGE]:
        # With no answer there is no queue id, and the Message-ID is what a mail server's log can be searched for.
        key = mail_key(row.intent_id, row.created_at, row.token_hash, row.mail)
        sentences = [f"{wording.RESOLUTIONS[kind]}." for kind in row.resolutions.split()]
        if not row.settled or (row.id == row.latest_unknown and row.resolutions in ("resubmitted", "absent")):
            [intent] = tx.all("SELECT * FROM intents WHERE id = :id", id=row.intent_id)
            sentences.append(story.outlook(tx, intent, flow, times))
        correlation = row.found_as or message_id(key, settings.mail_from)
        unknowns.append(Unknown(row, correlation, " ".join(sentences), not row.settled and row.expires_at > tx.now))
    return unknowns, len(rows) > PAGE


def audit_page(
    tx: Tx, *, event: str, account_id: int | None, admins_only: bool, until: int | None, before_id: int | None
) -> tuple[Sequence[Row], bool]:
    """Newest first; and whether there are older ones."""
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
    where = " AND ".join(tests)
    rows = tx.all(
        f"""SELECT page.*, (SELECT email FROM accounts WHERE id = account_id AND state <> 'stranger') AS email,
                   (SELECT email FROM admins WHERE id = admin_id) AS admin
            FROM (SELECT * FROM audit WHERE {where} ORDER BY id DESC LIMIT :most) AS page ORDER BY id DESC""",
        account=account_id,
        event=event,
        below=below,
        most=PAGE + 1,
    )
    return rows[:PAGE], len(rows) > PAGE
