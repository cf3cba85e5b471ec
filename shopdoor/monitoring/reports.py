"""The counts and lists behind `shopdoor status` and the admin pages."""

from bisect import bisect_left
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from shopdoor import audit
from shopdoor.accounts import customers
from shopdoor.accounts.rows import Account
from shopdoor.clock import SECOND, local
from shopdoor.database import Tx
from shopdoor.monitoring import explanations, wording
from shopdoor.monitoring.status import current_status
from shopdoor.outbox import attempts, counts, intents
from shopdoor.outbox.history import load_history
from shopdoor.outbox.rows import Attempt, Intent
from shopdoor.sending.contract import message_id
from shopdoor.settings import Settings

PAGE = 25


def start_of(day: date, zone: tzinfo | None) -> int:
    return int(datetime.combine(day, time(), zone).timestamp() * SECOND)


def recent_days(tx: Tx, zone: tzinfo | None) -> dict[date, dict[str, int]]:
    days = [local(tx.now, zone).date() - timedelta(ago) for ago in reversed(range(14))]
    return {day: counts.outcomes(tx, start_of(day, zone), start_of(day + timedelta(1), zone)) for day in days}


class Unknown(NamedTuple):
    attempt: Attempt
    intent: Intent
    account: Account | None
    correlation: str
    outlook: str


def unknown_attempts(tx: Tx, settings: Settings, page: int) -> tuple[list[Unknown], bool]:
    """Unsettled first, then newest first; and whether there is a further page."""
    found = attempts.unknowns(tx, PAGE + 1, PAGE * (page - 1))
    status, times = current_status(tx, settings), wording.Times(tx.now, settings.zone)
    unknowns = []
    for attempt in found[:PAGE]:
        intent = intents.by_id(tx, attempt.intent_id)
        sentences = [f"{wording.RESOLUTIONS[kind]}." for kind in attempt.resolutions]
        latest = [each for each in load_history(tx, intent).attempts if each.outcome == "unknown"][-1]
        if attempt.is_unsettled or (attempt == latest and attempt.resolutions in (["resubmitted"], ["absent"])):
            sentences.append(explanations.outlook(tx, intent, status, times))
        # With no answer there is no queue id, and the Message-ID is what a mail server's log can be searched for.
        correlation = attempt.correlation or message_id(intent.mail_key(attempt.mail), settings.mail_from)
        account = customers.by_id(tx, intent.account_id)
        unknowns.append(Unknown(attempt, intent, account, correlation, " ".join(sentences)))
    return unknowns, len(found) > PAGE


def audit_page(
    tx: Tx, *, event: str, account_id: int | None, admins_only: bool, until: int | None, before_id: int | None
) -> tuple[list[audit.Entry], bool]:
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
    rows = audit.select(tx, " AND ".join(tests), PAGE + 1, account=account_id, event=event, below=below)
    return rows[:PAGE], len(rows) > PAGE
