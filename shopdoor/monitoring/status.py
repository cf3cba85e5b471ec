"""How mail is moving at present. The alerts and the explanations both start from this."""

from typing import NamedTuple

from shopdoor.clock import MINUTE
from shopdoor.database import Tx
from shopdoor.outbox import attempts, faults, leases, signup_cap
from shopdoor.outbox.rows import Attempt
from shopdoor.sending import backlog
from shopdoor.sending.blame import SEVERAL
from shopdoor.sending.plan import Rules
from shopdoor.settings import Settings
from shopdoor.transports import transport_for
from shopdoor.transports.contract import Reason

GRACE = 5 * MINUTE  # how long something may be late before it is an alert
RECENT = 20 * MINUTE  # longer than the longest back-off


class Status(NamedTuple):
    rules: Rules
    outstanding: int
    last_run_at: int | None
    sender_stopped: bool
    transport_fault: Reason | None
    lookup_fault: Reason | None
    paused_until: int  # at the provider's request
    broken_template: str | None  # its purpose
    since_acceptance: list[Attempt]  # the attempts after the last accepted one, the newest first
    throttled: bool


def current_status(tx: Tx, settings: Settings) -> Status:
    capped = signup_cap.room(tx, settings.signup_mails_per_hour).in_reserve
    rules = Rules.of(transport_for(settings))._replace(signups_capped=capped)
    outstanding = backlog.outstanding(tx, rules)
    last_run_at = max((lease.seen_at for lease in leases.latest(tx, 5)), default=None)
    stopped = last_run_at is None or last_run_at < tx.now - GRACE
    known = faults.current(tx)
    tries = attempts.after(tx, attempts.last_accepted(tx))
    fault = _transport_fault(known, tries, tx.now) if outstanding else None
    lookup_fault = Reason(known["lookup"].reason) if "lookup" in known else None
    paused_until = known["rate"].at if "rate" in known else 0
    broken = known["template"].reason if "template" in known and known["template"].at > tx.now - GRACE else None
    throttled = paused_until > tx.now - GRACE
    return Status(rules, outstanding, last_run_at, stopped, fault, lookup_fault, paused_until, broken, tries, throttled)


def _transport_fault(known: dict[faults.Source, faults.Fault], tries: list[Attempt], now: int) -> Reason | None:
    for fault in (known.get("connect"), known.get("submit")):
        if fault and fault.at > now - RECENT:
            return Reason(fault.reason)
    # Temporary refusals are routine for one address, but not when nothing has been accepted for minutes.
    put_off = [each for each in tries if each.reason in (Reason.BUSY, Reason.CUT, Reason.ERROR, Reason.RATE)]
    if not put_off or put_off[0].started_at <= now - RECENT:
        return None
    mails, lasted = len({attempt.intent_id for attempt in put_off}), now - put_off[-1].started_at
    general = mails >= SEVERAL or put_off[0].reason == Reason.RATE or (mails > 1 and lasted > RECENT)
    return put_off[0].reason if general and lasted > GRACE else None
