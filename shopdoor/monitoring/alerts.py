"""What needs the owner's attention. Alerts are worked out afresh each time, so each clears by itself.

An alert is one function under `@_alert`. It returns its message and remedy, or None while all is well.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from shopdoor.clock import HOUR, MINUTE
from shopdoor.database import Tx
from shopdoor.monitoring.status import GRACE, SEVERAL, Status
from shopdoor.monitoring.wording import plural
from shopdoor.outbox import counts, leases, queue
from shopdoor.outbox.history import load_history
from shopdoor.sending.plan import Action, expected_step

Finding = tuple[str, str] | None
Check = Callable[[Tx, Status], Finding]
CHECKS: list[Check] = []


class Alert(NamedTuple):
    name: str
    message: str
    remedy: str


def alerts(tx: Tx, status: Status) -> list[Alert]:
    return [Alert(check.__name__, *finding) for check in CHECKS if (finding := check(tx, status))]


def _alert(check: Check) -> Check:
    CHECKS.append(check)
    return check


@_alert
def no_run(tx: Tx, status: Status) -> Finding:
    message = "The sender has not run for over 5 minutes." if status.last_run_at else "The sender has never run."
    remedy = "Install the line in the home's deploy/crontab, and check that cron is running."
    return (message, remedy) if status.sender_stopped else None


@_alert
def transport_failing(tx: Tx, status: Status) -> Finding:
    cause = status.transport_fault
    return (f"Mail is not leaving: {cause.what}.", f"{cause.remedy} Queued mail is kept.") if cause else None


@_alert
def lookup_failing(tx: Tx, status: Status) -> Finding:
    cause = status.lookup_fault
    return (f"Unknown attempts cannot be looked up: {cause.what}.", cause.remedy) if cause else None


@_alert
def template_broken(tx: Tx, status: Status) -> Finding:
    message = f"The mail template {status.broken_template}.txt, or layout.html, failed when it was last used."
    return (message, "Mend or remove your copy in the home's templates/mail.") if status.broken_template else None


@_alert
def leases_recovered(tx: Tx, status: Status) -> Finding:
    recovered = counts.leases_recovered(tx, tx.now - HOUR)
    message = f"{plural(recovered, 'sender run')} stopped without finishing in the last hour."
    remedy = "Check that the machine is not out of memory or disk, or restarting."
    return (message, remedy) if recovered >= SEVERAL else None


@_alert
def signup_cap(tx: Tx, status: Status) -> Finding:
    message = "The hourly cap on signup mail is reached, so new signups wait. Password resets still go out."
    remedy = "A bot may be signing up strangers. If these are real customers, raise SIGNUP_MAILS_PER_HOUR."
    return (message, remedy) if status.rules.signups_capped else None


@_alert
def mail_overdue(tx: Tx, status: Status) -> Finding:
    overdue = queue.due(tx, 100, with_signups=not status.rules.signups_capped, by=tx.now - GRACE)
    waiting = any(intent.expires_at > tx.now for intent in overdue)
    return ("Mail has been waiting for over 5 minutes.", "Run `shopdoor doctor`.") if waiting else None


@_alert
def backlog_growing(tx: Tx, status: Status) -> Finding:
    runs = leases.latest(tx, 6)[-6:]
    if len(runs) < 6 or runs[0].started_at >= tx.now - 4 * MINUTE or runs[-1].started_at < tx.now - GRACE:
        return None
    rising = all(earlier.outstanding < later.outstanding for earlier, later in pairwise(runs))
    if not rising or status.outstanding < runs[-1].outstanding or status.rules.signups_capped:
        return None
    message = f"The queue keeps growing, and now holds {plural(status.outstanding, 'mail')}."
    return message, "Raise CONNECTIONS, or ask your provider for a higher rate."


@_alert
def expired_unsent(tx: Tx, status: Status) -> Finding:
    unsent = counts.expired_unsent(tx, tx.now - HOUR)
    message = f"{plural(unsent, 'link')} expired in the last hour without being mailed."
    return (message, "Run `shopdoor doctor`. Those customers must ask again.") if unsent else None


@_alert
def unknown_unsettled(tx: Tx, status: Status) -> Finding:
    overdue = queue.unsettled_since(tx, tx.now - status.rules.wait - GRACE, 25)
    steps = [expected_step(load_history(tx, intent), status.rules, tx.now) for intent in overdue]
    held = sum(step.action is Action.HOLD or step.limited for step in steps)
    message = "Mail that the server never confirmed is still unsettled, well past its wait."
    remedy = "Open the unknown attempts page, and send each link again or dismiss it."
    return (message, remedy) if held >= SEVERAL or held < len(steps) else None
