"""What needs the owner's attention. Alerts are worked out afresh each time, so each clears by itself.

An alert is one function under `@_alert`. It returns its message and remedy, or None while all is well.
"""

import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from shopdoor.clock import DAY, HOUR, MINUTE
from shopdoor.database import Tx
from shopdoor.home import last_heartbeat
from shopdoor.monitoring.status import GRACE, RECENT, Status, current_status
from shopdoor.monitoring.wording import plural
from shopdoor.outbox import counts, deliveries, leases, queue
from shopdoor.outbox.history import load_history
from shopdoor.outbox.signup_cap import Room
from shopdoor.sending.blame import SEVERAL
from shopdoor.sending.plan import Action, expected_step
from shopdoor.settings import Settings
from shopdoor.transports.contract import Reason

Finding = tuple[str, str] | None
Check = Callable[[Tx, Status], Finding]
CHECKS: list[Check] = []

_BIG_PROVIDERS = {
    "Gmail": r"g(oogle)?mail\.com",
    "Outlook and Hotmail": r"(outlook|hotmail|live|msn)\.(com?\.)?\w+",
    "Yahoo and AOL": r"(yahoo|ymail|aol)\.(com?\.)?\w+",
    "iCloud": r"(icloud|me|mac)\.com",
    "GMX and Web.de": r"gmx\.\w+|web\.de",
    "T-Online": r"t-online\.de",
    "Orange": r"(orange|wanadoo)\.fr",
}
_BOUNCE_REMEDIES = {
    "blocked": "Other servers distrust your mail. Check SPF and DMARC with `shopdoor doctor`, or use a provider.",
    "unreachable": "Your mail server cannot reach others. Ask your VM host to open port 25, or use a mail provider.",
    "address": "The addresses do not exist. A bot may be signing them up, or your imported list is old.",
}


class Alert(NamedTuple):
    name: str
    message: str
    remedy: str


def alerts(tx: Tx, status: Status) -> list[Alert]:
    return [Alert(check.__name__, *finding) for check in CHECKS if (finding := check(tx, status))]


def has_outage(tx: Tx, settings: Settings) -> bool:
    return bool(alerts(tx, current_status(tx, settings)))


def _alert(check: Check) -> Check:
    CHECKS.append(check)
    return check


@_alert
def forms_failing(tx: Tx, status: Status) -> Finding:
    failed_at = last_heartbeat(tx.db.path.parent, "form_failed", tx.now)
    message = "A customer's page, or the sender's trial of the forms, failed in the last 15 minutes."
    remedy = "Run `shopdoor doctor`. The service's log names the page and the cause."
    return (message, remedy) if failed_at and failed_at > tx.now - 15 * MINUTE else None


@_alert
def forms_overloaded(tx: Tx, status: Status) -> Finding:
    refused_at = last_heartbeat(tx.db.path.parent, "overloaded", tx.now)
    message = "In the last minute, more forms were posted at once than could wait, so some were told to try again."
    remedy = "If it lasts, look in your proxy's log for a bot, and block it there."
    return (message, remedy) if refused_at and refused_at > tx.now - MINUTE else None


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
def answers_missing(tx: Tx, status: Status) -> Finding:
    message = "The mail server is taking mail without answering, so it is unknown whether that mail went out."
    remedy = "Look at your provider's status page, or restart your mail server. More connections would not help."
    return (message, remedy) if _server_hangs(tx, status) else None


def _server_hangs(tx: Tx, status: Status) -> bool:
    unanswered = {
        attempt.intent_id
        for attempt in status.since_acceptance
        if (attempt.outcome == "submitting" and attempt.started_at < tx.now - MINUTE and not status.sender_stopped)
        or (attempt.outcome == "unknown" and attempt.reason is not Reason.CRASH and not attempt.got_through)
    }
    return len(unanswered) >= SEVERAL and status.since_acceptance[0].ended_at > tx.now - RECENT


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
    message = "So many signed up in the last hour that their mail is rationed, newest first. Password resets go out."
    remedy = "A bot may be signing up strangers. If these are real customers, raise SIGNUP_MAILS_PER_HOUR."
    return (message, remedy) if status.rules.signups_capped else None


@_alert
def mail_overdue(tx: Tx, status: Status) -> Finding:
    overdue = queue.due(tx, 100, Room(0 if status.rules.signups_capped else 100), by=tx.now - GRACE)
    waiting = any(intent.expires_at > tx.now for intent in overdue)
    return ("Mail has been waiting for over 5 minutes.", _why_slow(tx, status)) if waiting else None


def _why_slow(tx: Tx, status: Status) -> str:
    if status.sender_stopped or status.transport_fault or _server_hangs(tx, status):
        return "The alert above names the cause."
    if status.throttled:
        return "Your provider limits how fast you may send. Ask it for a higher rate."
    if queue.due(tx, 1, Room(1), by=tx.now - MINUTE):
        return "Mail is asked for faster than the mail server answers. Raise CONNECTIONS."
    return "The mail server is putting mail off, or leaving it unconfirmed. Run `shopdoor doctor`."


@_alert
def backlog_growing(tx: Tx, status: Status) -> Finding:
    runs = leases.latest(tx, 6)[-6:]
    if len(runs) < 6 or runs[0].started_at >= tx.now - 4 * MINUTE or runs[-1].started_at < tx.now - GRACE:
        return None
    rising = all(earlier.outstanding < later.outstanding for earlier, later in pairwise(runs))
    if not rising or status.outstanding < runs[-1].outstanding or status.rules.signups_capped:
        return None
    message = f"The queue keeps growing, and now holds {plural(status.outstanding, 'mail')}."
    return message, _why_slow(tx, status)


@_alert
def expired_unsent(tx: Tx, status: Status) -> Finding:
    unsent = counts.expired_unsent(tx, tx.now - HOUR)
    message = f"{plural(unsent, 'link')} expired in the last hour without being mailed."
    return (message, "Run `shopdoor doctor`. Those customers must ask again.") if unsent else None


@_alert
def unknown_unsettled(tx: Tx, status: Status) -> Finding:
    waited = [load_history(tx, intent) for intent in queue.unsettled_since(tx, tx.now - status.rules.wait, 25)]
    steps = [expected_step(history, status.rules, tx.now) for history in waited]
    if any(step.action is Action.HOLD for step in steps):
        message = "Mail that the server never confirmed is held until you decide."
        return message, "Open the admin's Unknown page, and send each link again or dismiss it."
    late = queue.unsettled_since(tx, tx.now - status.rules.wait - GRACE, 25)
    if any(history.intent in late and not step.limited for history, step in zip(waited, steps, strict=True)):
        return "Mail that the server never confirmed should have gone again by now.", _why_slow(tx, status)
    return None


@_alert
def mail_bouncing(tx: Tx, status: Status) -> Finding:
    recent = deliveries.of_recent_mail(tx, tx.now - DAY, 20)
    failed = [
        each
        for each in recent
        if each and (each.status == "bounced" or (each.status == "deferred" and each.at < tx.now - RECENT))
    ]
    if len(failed) < SEVERAL or 2 * len(failed) <= len(recent):
        return None
    [(category, _)] = Counter(each.category or "" for each in failed).most_common(1)
    message = f"Of the last {len(recent)} mails that the mail server took, {len(failed)} bounced or are stuck."
    return message, _BOUNCE_REMEDIES.get(category, "Your provider's or your mail server's log gives the reasons.")


@_alert
def links_unused(tx: Tx, status: Status) -> Finding:
    links = counts.mailed_links(tx, tx.now - 7 * DAY, tx.now - HOUR)  # nobody need have read a newer one
    for name, pattern in {"": ".*", **_BIG_PROVIDERS}.items():
        opened = [was_opened for domain, was_opened in links if re.fullmatch(pattern, domain)][:30]
        if len(opened) >= 20 and sum(opened) <= len(opened) / 10:
            return (
                f"Of the last {len(opened)} links mailed{name and f' to {name}'}, {sum(opened) or 'none'} got opened.",
                "Your mail may be landing in spam: try `shopdoor doctor --send-to`. Or a bot is signing up strangers.",
            )
    return None


@_alert
def backups_stopped(tx: Tx, status: Status) -> Finding:
    backed_up = last_heartbeat(tx.db.path.parent, "backed_up", tx.now)
    message = "The nightly backup has not succeeded for over two days."
    remedy = "Run its line in deploy/crontab by hand to see why. If you stopped it, delete heartbeats/backed_up."
    return (message, remedy) if backed_up and backed_up < tx.now - 2 * DAY else None
