"""How mail is moving at present. The alerts and the explanations both start from this."""

from itertools import takewhile
from typing import NamedTuple

from shopdoor.clock import MINUTE
from shopdoor.database import Tx
from shopdoor.outbox import attempts, faults, leases
from shopdoor.reasons import Reason
from shopdoor.sending import dispatch
from shopdoor.sending.plan import Rules
from shopdoor.sending.transports import transport_for
from shopdoor.settings import Settings

GRACE = 5 * MINUTE  # how long something may be late before it is an alert
SEVERAL = 3
_RECENT = 20 * MINUTE  # longer than the longest back-off


class Status(NamedTuple):
    rules: Rules
    outstanding: int
    last_run_at: int | None
    sender_stopped: bool
    transport_fault: Reason | None
    lookup_fault: Reason | None
    paused_until: int  # at the provider's request
    broken_template: str | None  # its purpose


def current_status(tx: Tx, settings: Settings) -> Status:
    capped = attempts.signup_mails_in_last_hour(tx) >= settings.signup_mails_per_hour
    rules = Rules.of(transport_for(settings))._replace(signups_capped=capped)
    outstanding = dispatch.outstanding(tx, rules)
    last_run_at = max((lease.seen_at for lease in leases.latest(tx, 5)), default=None)
    stopped = last_run_at is None or last_run_at < tx.now - GRACE
    known = faults.current(tx)
    fault = _transport_fault(tx, known) if outstanding else None
    lookup_fault = Reason(known["lookup"].reason) if "lookup" in known else None
    paused_until = known["rate"].at if "rate" in known else 0
    broken = known["template"].reason if "template" in known and known["template"].at > tx.now - GRACE else None
    return Status(rules, outstanding, last_run_at, stopped, fault, lookup_fault, paused_until, broken)


def _transport_fault(tx: Tx, known: dict[faults.Source, faults.Fault]) -> Reason | None:
    for fault in (known.get("connect"), known.get("submit")):
        if fault and fault.at > tx.now - _RECENT:
            return Reason(fault.reason)
    # Temporary refusals are routine for one address, but not when nothing else has happened for minutes.
    temporary = (Reason.BUSY, Reason.CUT, Reason.ERROR, Reason.RATE)
    streak = list(takewhile(lambda attempt: attempt.reason in temporary, attempts.latest(tx, 1000)))
    if not streak or streak[0].started_at <= tx.now - _RECENT:
        return None
    refused, lasted = len({attempt.intent_id for attempt in streak}), tx.now - streak[-1].started_at
    general = refused >= SEVERAL or streak[0].reason == Reason.RATE or (refused > 1 and lasted > _RECENT)
    return streak[0].reason if general and lasted > GRACE else None
