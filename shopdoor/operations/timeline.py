"""One account's requests, mails, attempts, evidence and link use, in order."""

from collections.abc import Iterator
from typing import NamedTuple

from shopdoor.audit import Event
from shopdoor.database import Row, Tx
from shopdoor.operations.wording import CAUSES, PURPOSES, RESOLUTIONS

LONGEST = 200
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

    def latest(select: str, order: str) -> Iterator[Row]:
        sql = f"{select} WHERE account_id = :id ORDER BY {order} DESC LIMIT {LONGEST}"
        return reversed(tx.all(sql, id=account_id))

    entries = [
        Entry(row.at, "event", Event[row.event].value, f"by {row.email}" if row.email else "")
        for row in latest("SELECT at, event, email FROM audit LEFT JOIN admins ON admins.id = admin_id", "audit.id")
        if row.event not in ("searched", "viewed")
    ]
    of_intents = "attempts JOIN intents ON intents.id = intent_id"
    entries += map(_attempt, latest(f"SELECT attempts.*, purpose, generation FROM {of_intents}", "attempts.id"))
    entries += (
        Entry(
            row.at,
            "evidence",
            RESOLUTIONS[row.kind],
            " · ".join(filter(None, [f"attempt {row.id}", row.correlation])),
        )
        for row in latest(
            f"""SELECT attempts.id, at, kind, admin_id, resolutions.correlation
                FROM {of_intents} JOIN resolutions ON attempt_id = attempts.id""",
            "at",
        )
        if row.kind != "resubmitted" or not row.admin_id  # an admin's order is in the audit trail
    )
    for intent in latest("SELECT * FROM intents", "id"):
        link = f"{PURPOSES[intent.purpose]} link {intent.generation}"
        if intent.opened_at:
            entries.append(
                Entry(intent.opened_at, "evidence", f"{link} was last opened, by a person or a mail scanner")
            )
        if intent.state in _ENDINGS and intent.token_hash and intent.lane < 3:
            entries.append(Entry(intent.closed_at, "event", f"{link} {_ENDINGS[intent.state]}"))
    return sorted(entries, key=lambda entry: entry.at)[-LONGEST:]


def _attempt(row: Row) -> Entry:
    because = f", because {CAUSES[row.reason].what}" if row.reason else ""
    outcome = {
        "submitting": "being handed over",
        "accepted": "the mail server took it",
        "not_sent": f"not sent{because}",
        "unknown": f"unknown{because}",
    }[row.outcome]
    details = [
        f"link {row.generation}, mail {row.mail}" if "notice" not in row.purpose else "",
        f"attempt {row.id}",
        "a replay, which cannot duplicate" if row.replay else "",
        f"reply {row.code}" if row.code else "",
        row.correlation,
    ]
    return Entry(row.started_at, row.outcome, f"{PURPOSES[row.purpose]}: {outcome}", " · ".join(filter(None, details)))
