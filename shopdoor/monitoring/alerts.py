"""What needs the owner's attention. Alerts are worked out afresh each time, so each clears by itself.

An outage means that customers cannot get mail or use the forms, and no visitor can cause one. All else is advice.
Each check returns its message and remedy, or None while all is well.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple

from shopdoor.clock import DAY, HOUR, MINUTE
from shopdoor.database import Tx
from shopdoor.home import Heartbeat, Home, last_heartbeat
from shopdoor.outbox import attempts, leases, queue, refusals
from shopdoor.outbox.plan import Action, Rules, expected_step, load_history
from shopdoor.outbox.refusals import GRACE, SEVERAL
from shopdoor.outbox.rows import Attempt, Intent
from shopdoor.transports import transport_for
from shopdoor.transports.contract import BOUNCES, Reason

Finding = tuple[str, str] | None
_RECENT = 20 * MINUTE
_BIG_PROVIDERS = {
    "Gmail": r"g(oogle)?mail\.com",
    "Outlook and Hotmail": r"(outlook|hotmail|live|msn)\.(com?\.)?\w+",
    "Yahoo and AOL": r"(yahoo|ymail|aol)\.(com?\.)?\w+",
    "iCloud": r"(icloud|me|mac)\.com",
    "GMX and Web.de": r"gmx\.\w+|web\.de",
    "T-Online": r"t-online\.de",
    "Orange": r"(orange|wanadoo)\.fr",
}


class Alert(NamedTuple):
    name: str
    level: Literal["outage", "advice"]
    message: str
    remedy: str


DATABASE_FAILS = Alert(
    "forms_failing", "outage", "The forms do not work, because the database fails.", "Run `shopdoor doctor`."
)


class Status:
    """How mail is moving at present. The alerts and the admin's explanations both start from this."""

    def __init__(self, tx: Tx, home: Home) -> None:
        self.tx, self.home, self.transport = tx, home, transport_for(home.settings)
        self.rules = Rules.of(
            self.transport, queue.signup_allowance(tx, home.settings.signup_mails_per_hour).in_reserve
        )
        self.faults, self.last_run_at = refusals.faults(tx), leases.last_seen(tx)
        self.sender_stopped = (self.last_run_at or 0) < tx.now - GRACE
        self.accepted = next(iter(attempts.select(tx, "+outcome = 'accepted' ORDER BY id DESC LIMIT 1")), None)
        waiting = """id > max(:accepted, (SELECT max(id) FROM attempts) - 1000)
                     AND (SELECT state = 'active' FROM intents WHERE id = intent_id) ORDER BY id DESC"""
        self.since_acceptance = attempts.select(tx, waiting, accepted=self.accepted.id if self.accepted else 0)
        self.server_fault = refusals.shops_trouble(tx, self.transport, self.accepted, self.since_acceptance)

    def noted(self, name: Heartbeat, within: int) -> bool:
        return abs(self.tx.now - (last_heartbeat(self.home.path, name) or 0)) < within

    def has_overdue_mail(self) -> bool:
        """Signups that have waited under the shop's cap are not late."""
        capped = self.tx.value(f"SELECT count(*) FROM link_mails WHERE signup = 1 AND at > :now - {2 * HOUR}")
        cap = self.home.settings.signup_mails_per_hour
        due = queue.due(self.tx, 100, queue.Allowance(100 * (capped < cap - cap // 3)), by=self.tx.now - GRACE)
        return any(intent.expires_at > self.tx.now for intent in due)


def forms_failing(tx: Tx, status: Status) -> Finding:
    if last_heartbeat(status.home.path, "page_broken"):
        return "One of your page templates fails.", "`shopdoor doctor` names it. Mend it, and restart the service."
    return DATABASE_FAILS[2:] if last_heartbeat(status.home.path, "form_failed") else None


def no_run(tx: Tx, status: Status) -> Finding:
    message = "The sender has not run for over 5 minutes." if status.last_run_at else "The sender has never run."
    return (message, "Check that cron is running, and has Shopdoor's lines.") if status.sender_stopped else None


def transport_failing(tx: Tx, status: Status) -> Finding:
    if cause := status.server_fault:
        return f"Mail is not leaving: {cause.what}.", f"{cause.remedy} Queued mail is kept."

    def is_unanswered(attempt: Attempt) -> bool:
        if attempt.outcome == "submitting":
            return attempt.started_at < tx.now - MINUTE and not status.sender_stopped
        return attempt.outcome == "unknown" and attempt.reason is not Reason.CRASH and not attempt.got_through

    unanswered = list(filter(is_unanswered, status.since_acceptance))
    if len({each.intent_id for each in unanswered}) >= SEVERAL and unanswered[0].ended_at > tx.now - _RECENT:
        message = "The mail server is taking mail without answering, so it is unknown whether that mail went out."
        return message, "Look at your provider's status page, or restart your mail server."
    return None


def template_broken(tx: Tx, status: Status) -> Finding:
    if fault := status.faults.get("template"):
        return f"The mail template {fault.reason}.txt, or layout.html, fails.", "Mend your copy in templates/mail."
    return None


def mail_overdue(tx: Tx, status: Status) -> Finding:
    explained = status.sender_stopped or transport_failing(tx, status)
    if explained or (status.accepted and status.accepted.ended_at > tx.now - GRACE) or not status.has_overdue_mail():
        return None
    return "Mail has been waiting for over 5 minutes, and none is leaving.", "Run `shopdoor doctor`."


def mail_late(tx: Tx, status: Status) -> Finding:
    if status.accepted and status.accepted.ended_at > tx.now - GRACE and status.has_overdue_mail():
        remedy = "Ask your provider for a higher rate. If it sets no limit, raise CONNECTIONS."
        return f"Mail is leaving, but slowly: {queue.size(tx):,} wait in the queue.", remedy
    unsent = tx.value(f"SELECT count(*) FROM intents WHERE state = 'unsent' AND closed_at > :now - {DAY}")
    remedy = "Those customers must ask again. If you do not know why, run `shopdoor doctor`."
    return (f"Links that expired in the last day without being mailed: {unsent:,}.", remedy) if unsent else None


def unknown_unsettled(tx: Tx, status: Status) -> Finding:
    if status.transport.lookup_batch and (fault := status.faults.get("lookup")):
        return f"Unknown mail cannot be looked up: {Reason(fault.reason).what}.", Reason(fault.reason).remedy
    waited = f"SELECT * FROM intents WHERE expires_at > :now AND id IN ({queue.UNSETTLED} AND ended_at < :t LIMIT 25)"
    for intent in tx.rows(Intent, waited, t=tx.now - status.rules.wait):
        if expected_step(load_history(tx, status.home.keys, intent), status.rules, tx.now).action is Action.HOLD:
            message = "Mail that the server never confirmed is held until you decide."
            return message, "Open the admin's Unknown page, and send each link again or dismiss it."
    return None


def mail_bouncing(tx: Tx, status: Status) -> Finding:
    recent = tx.column(
        f"""SELECT iif(status = 'bounced' OR (status = 'deferred' AND at < :now - {_RECENT}), category, NULL)
            FROM attempts LEFT JOIN deliveries ON attempt_id = id
            WHERE {attempts.ACCEPTED} AND started_at > :now - {DAY} ORDER BY started_at DESC LIMIT 20"""
    )
    failed = Counter(filter(None, recent))
    if failed.total() < SEVERAL or 2 * failed.total() <= len(recent):
        return None
    message = f"Of the last {len(recent)} mails that the mail server took, {failed.total()} bounced or are stuck."
    return message, BOUNCES[failed.most_common(1)[0][0]].remedy


def links_unused(tx: Tx, status: Status) -> Finding:
    """Nobody need have read a mail of the last hour."""
    select = f"""SELECT lower(substr(email, instr(email, '@') + 1)), opened_at NOT NULL OR intents.state = 'used'
        FROM (SELECT intent_id, started_at FROM attempts WHERE {attempts.ACCEPTED}
              AND started_at BETWEEN :now - {7 * DAY} AND :now - {HOUR} ORDER BY started_at DESC LIMIT 1000)
        JOIN intents ON intents.id = intent_id JOIN accounts ON accounts.id = account_id
        WHERE purpose IN ('verify', 'reset') GROUP BY intent_id ORDER BY max(started_at) DESC"""
    links = list(tx.tuples(select))
    for name, pattern in {"": ".*", **_BIG_PROVIDERS}.items():
        opened = [was_opened for domain, was_opened in links if re.fullmatch(pattern, domain)][:30]
        if len(opened) >= 20 and sum(opened) <= len(opened) / 10:
            return (
                f"Of the last {len(opened)} links mailed{name and f' to {name}'}, {sum(opened) or 'none'} got opened.",
                "Your mail may be landing in spam: try `shopdoor doctor --send-to`. Or a bot is signing up strangers.",
            )
    return None


def flood(tx: Tx, status: Status) -> Finding:
    if status.rules.signups_capped:
        message = "So many signed up in the last hour that their mail is rationed. Password resets go out."
        return message, "A bot may be signing up strangers. If these are real customers, raise SIGNUP_MAILS_PER_HOUR."
    message = "In the last hour, more forms were posted at once than could wait, so some were told to try again."
    return (message, "Look in your web server's log for a bot.") if status.noted("overloaded", HOUR) else None


def crashes(tx: Tx, status: Status) -> Finding:
    recovered = tx.value(f"SELECT count(*) FROM leases WHERE state = 'recovered' AND expires_at > :now - {HOUR}")
    if recovered >= SEVERAL:
        message = f"{recovered} sender runs stopped without finishing in the last hour."
        return message, "Check that the machine is not out of memory or disk, or restarting."
    message = "A customer's page failed in the last hour."
    return (message, "The service's log names the page and the cause.") if status.noted("page_failed", HOUR) else None


def backups_stopped(tx: Tx, status: Status) -> Finding:
    backed_up = last_heartbeat(status.home.path, "backed_up")
    since = backed_up or tx.value("SELECT started_at FROM leases ORDER BY id LIMIT 1") or tx.now
    message = "No backup has succeeded for over two days." if backed_up else "No backup has ever succeeded."
    return (message, "Run the backup line of Shopdoor's crontab by hand.") if since < tx.now - 2 * DAY else None


Check = Callable[[Tx, Status], Finding]
OUTAGES: list[Check] = [forms_failing, no_run, transport_failing, template_broken, mail_overdue]
ADVICE: list[Check] = [mail_late, unknown_unsettled, mail_bouncing, links_unused, flood, crashes, backups_stopped]


def alerts(tx: Tx, home: Home) -> list[Alert]:
    status = Status(tx, home)
    findings = ((check, check(tx, status)) for check in OUTAGES + ADVICE)
    return [Alert(check.__name__, "outage" if check in OUTAGES else "advice", *it) for check, it in findings if it]


def has_outage(tx: Tx, home: Home) -> bool:
    status = Status(tx, home)
    return any(check(tx, status) for check in OUTAGES)
