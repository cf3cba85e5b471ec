"""One account's requests, mails, attempts, evidence and link use, in order."""

from collections.abc import Iterator
from typing import NamedTuple

from shopdoor import audit
from shopdoor.database import Tx
from shopdoor.monitoring.wording import RESOLUTIONS
from shopdoor.outbox import intents, resolutions
from shopdoor.outbox.history import load_history
from shopdoor.outbox.rows import Attempt, Intent

LONGEST = 200
_OUTCOMES = {"submitting": "being handed over", "accepted": "the mail server took it", "not_sent": "not sent"}
_ENDINGS = {
    "expired": "expired",
    "unsent": "expired before it could be mailed",
    "superseded": "was replaced by a newer one",
    "revoked": "was ended",
}


class Entry(NamedTuple):
    at: int
    kind: str  # an outcome, "evidence" or "event"
    text: str
    detail: str = ""


def timeline(tx: Tx, account_id: int) -> list[Entry]:
    """The latest entries, oldest first."""
    events = audit.select(tx, "account_id = :id AND event NOT IN ('searched', 'viewed')", LONGEST, id=account_id)
    entries = [
        Entry(e.at, "event", audit.Event[e.event].value, f"by {e.admin}" if e.admin else "") for e in events[::-1]
    ]
    entries += (entry for intent in intents.of_account(tx, account_id, LONGEST) for entry in _entries(tx, intent))
    return sorted(entries, key=lambda entry: entry.at)[-LONGEST:]


def _entries(tx: Tx, intent: Intent) -> Iterator[Entry]:
    yield from (_attempt(intent, attempt) for attempt in load_history(tx, intent).attempts)
    for each in resolutions.of_intent(tx, intent.id):
        if each.kind != "resubmitted" or not each.admin_id:  # an admin's order is in the audit trail
            detail = " · ".join(filter(None, [f"attempt {each.attempt_id}", each.correlation]))
            yield Entry(each.at, "evidence", RESOLUTIONS[each.kind], detail)
    link = f"{intent.purpose.label} link {intent.generation}"
    if intent.opened_at:
        yield Entry(intent.opened_at, "evidence", f"{link} was last opened, by a person or a mail scanner")
    if intent.closed_at and intent.state in _ENDINGS and intent.purpose.has_link:
        yield Entry(intent.closed_at, "event", f"{link} {_ENDINGS[intent.state]}")


def _attempt(intent: Intent, attempt: Attempt) -> Entry:
    outcome = _OUTCOMES.get(attempt.outcome, "unknown") + (f", because {attempt.reason.what}" if attempt.reason else "")
    details = [
        f"link {intent.generation}, mail {attempt.mail}" if intent.purpose.has_link else "",
        f"attempt {attempt.id}",
        "a replay, which cannot duplicate" if attempt.replay else "",
        f"reply {attempt.code}" if attempt.code else "",
        attempt.correlation,
    ]
    text = f"{intent.purpose.label}: {outcome}"
    return Entry(attempt.started_at, attempt.outcome, text, " · ".join(filter(None, details)))
