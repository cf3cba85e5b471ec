"""What needs the owner's attention. Alerts are worked out afresh each time, so each clears by itself."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from shopdoor.clock import HOUR, MINUTE
from shopdoor.database import Row, Tx
from shopdoor.operations.wording import CAUSES, Cause, plural
from shopdoor.outbox import attempts, troubles
from shopdoor.sending import backlog
from shopdoor.sending.history import load_history
from shopdoor.sending.plan import Action, Rules, expected_step
from shopdoor.sending.transports import transport_for
from shopdoor.sending.transports.contract import Reason
from shopdoor.settings import Settings

PATIENCE = 5 * MINUTE
SEVERAL = 3
_RECENT = 20 * MINUTE  # longer than the longest back-off


class Alert(NamedTuple):
    name: str
    message: str
    remedy: str


class Flow(NamedTuple):
    """How mail is moving at present."""

    rules: Rules
    outstanding: int
    last_run_at: int | None
    sender_stopped: bool
    transport_fault: Cause | None
    lookup_fault: Cause | None
    paused_until: int  # at the provider's request
    broken_template: str | None  # its purpose


def current_flow(tx: Tx, settings: Settings) -> Flow:
    capped = attempts.signup_mails_in_last_hour(tx) >= settings.signup_mails_per_hour
    rules = Rules.of(transport_for(settings))._replace(signups_capped=capped)
    outstanding = backlog.outstanding(tx, rules)
    last_run_at = tx.value(
        """SELECT max(seen_at) FROM leases
           WHERE id IN (SELECT id FROM leases WHERE state = 'held') OR id > (SELECT max(id) - 5 FROM leases)"""
    )
    stopped = last_run_at is None or last_run_at < tx.now - PATIENCE
    known = troubles.current(tx)
    fault = _transport_fault(tx, known) if outstanding else None
    lookup_fault = CAUSES[known["lookup"].reason] if "lookup" in known else None
    paused_until = known["rate"].at if "rate" in known else 0
    broken = known["template"].reason if "template" in known and known["template"].at > tx.now - PATIENCE else None
    return Flow(rules, outstanding, last_run_at, stopped, fault, lookup_fault, paused_until, broken)


def _transport_fault(tx: Tx, known: dict[str, Row]) -> Cause | None:
    for source in ("connect", "submit"):
        if source in known and known[source].at > tx.now - _RECENT:
            return CAUSES[known[source].reason]
    # Temporary refusals are routine for one address, but not when nothing else has happened for minutes.
    streak = tx.all(
        """SELECT * FROM attempts WHERE outcome <> 'submitting' AND id > coalesce(
               (SELECT id FROM attempts WHERE outcome <> 'submitting'
                    AND coalesce(reason, '') NOT IN ('busy', 'cut', 'error', 'rate') ORDER BY id DESC LIMIT 1), 0)
           ORDER BY id LIMIT 200"""
    )
    if not streak:
        return None
    [last] = tx.all("SELECT * FROM attempts WHERE outcome <> 'submitting' ORDER BY id DESC LIMIT 1")
    refused, lasted = len({row.intent_id for row in streak}), tx.now - streak[0].started_at
    general = refused >= SEVERAL or last.reason == Reason.RATE or (refused > 1 and lasted > _RECENT)
    return CAUSES[last.reason] if general and lasted > PATIENCE and last.started_at > tx.now - _RECENT else None


def alerts(tx: Tx, settings: Settings, flow: Flow | None = None) -> list[Alert]:
    flow = flow or current_flow(tx, settings)
    return [*_sender_alerts(tx, flow), *_queue_alerts(tx, flow), *_unknown_alerts(tx, flow.rules)]


def _sender_alerts(tx: Tx, flow: Flow) -> Iterator[Alert]:
    if flow.sender_stopped:
        message = "The sender has not run for over 5 minutes." if flow.last_run_at else "The sender has never run."
        yield Alert(
            "no_run",
            message,
            "Install the line in the home's deploy/crontab, and check that cron is running.",
        )
    if fault := flow.transport_fault:
        yield Alert("transport_failing", f"Mail is not leaving: {fault.what}.", f"{fault.remedy} Queued mail is kept.")
    if cause := flow.lookup_fault:
        yield Alert("lookup_failing", f"Unknown attempts cannot be looked up: {cause.what}.", cause.remedy)
    if flow.broken_template:
        message = f"The mail template {flow.broken_template}.txt, or layout.html, failed when it was last used."
        yield Alert("template_broken", message, "Mend or remove your copy in the home's templates/mail.")
    recovered = tx.value("SELECT count(*) FROM leases WHERE state = 'recovered' AND expires_at > :t", t=tx.now - HOUR)
    if recovered >= SEVERAL:
        message = f"{plural(recovered, 'sender run')} stopped without finishing in the last hour."
        yield Alert("leases_recovered", message, "Check that the machine is not out of memory or disk, or restarting.")


def _queue_alerts(tx: Tx, flow: Flow) -> Iterator[Alert]:
    capped = flow.rules.signups_capped
    if capped:
        yield Alert(
            "signup_cap",
            "The hourly cap on signup mail is reached, so new signups wait. Password resets still go out.",
            "A bot may be signing up strangers. If these are real customers, raise SIGNUP_MAILS_PER_HOUR.",
        )
    overdue = "SELECT 1 FROM intents WHERE lane IN (0, 1, :last) AND due_at < :before AND expires_at > :now LIMIT 1"
    if tx.one(overdue, last=1 if capped else 2, before=tx.now - PATIENCE):
        yield Alert("mail_overdue", "Mail has been waiting for over 5 minutes.", "Run `shopdoor doctor`.")
    runs = tx.all("SELECT * FROM leases ORDER BY id DESC LIMIT 6")[::-1]
    if not capped and _is_growing(runs, flow.outstanding, tx.now):
        message = f"The queue keeps growing, and now holds {plural(flow.outstanding, 'mail')}."
        yield Alert("backlog_growing", message, "Raise CONNECTIONS, or ask your provider for a higher rate.")
    if unsent := tx.value("SELECT count(*) FROM intents WHERE state = 'unsent' AND closed_at > :t", t=tx.now - HOUR):
        message = f"{plural(unsent, 'link')} expired in the last hour without being mailed."
        yield Alert("expired_unsent", message, "Run `shopdoor doctor`. Those customers must ask again.")


def _is_growing(runs: Sequence[Row], outstanding: int, now: int) -> bool:
    if len(runs) < 6 or not runs[0].started_at < now - 4 * MINUTE or runs[-1].started_at < now - PATIENCE:
        return False
    rising = all(earlier.outstanding < later.outstanding for earlier, later in pairwise(runs))
    return rising and outstanding >= runs[-1].outstanding


def _unknown_alerts(tx: Tx, rules: Rules) -> Iterator[Alert]:
    overdue = tx.all(
        f"""SELECT * FROM intents WHERE expires_at > :now
            AND id IN ({backlog.UNSETTLED} AND ended_at < :before LIMIT 25)""",
        before=tx.now - rules.wait - PATIENCE,
    )
    steps = [expected_step(load_history(tx, intent), rules, tx.now) for intent in overdue]
    held = sum(step.action is Action.HOLD or step.limited for step in steps)
    if held >= SEVERAL or held < len(steps):
        yield Alert(
            "unknown_unsettled",
            "Mail that the server never confirmed is still unsettled, well past its wait.",
            "Open the unknown attempts page, and send each link again or dismiss it.",
        )
