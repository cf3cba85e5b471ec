"""The facts about one intent from which its next step follows."""

import hashlib
from typing import NamedTuple

from shopdoor.clock import DAY
from shopdoor.database import Row, Tx

# `resolutions` is a space-separated list of kinds; `ordered` says that an admin chose to send again.
ATTEMPT_COLUMNS = """attempts.*,
    iif(settled, (SELECT group_concat(kind, ' ') FROM resolutions WHERE attempt_id = attempts.id), '') AS resolutions,
    settled AND EXISTS (SELECT 1 FROM resolutions
                        WHERE attempt_id = attempts.id AND kind = 'resubmitted' AND admin_id NOT NULL) AS ordered"""


class History(NamedTuple):
    intent: Row
    attempts: list[Row]  # oldest first
    link_mails: list[int]  # when each of the account's recent link mails first went out, oldest first

    def attempts_of(self, mail: int) -> list[Row]:
        return [attempt for attempt in self.attempts if attempt.mail == mail]


def load_history(tx: Tx, intent: Row) -> History:
    rows = tx.all(
        f"""SELECT {ATTEMPT_COLUMNS} FROM intents JOIN attempts ON intent_id = intents.id
            WHERE account_id = :account AND (intents.id = :intent OR (token_hash NOT NULL AND expires_at > :since))
            ORDER BY attempts.id""",
        account=intent.account_id,
        intent=intent.id,
        since=tx.now - DAY,
    )
    went_out: dict[tuple[int, int], int] = {}
    for row in rows:
        if row.outcome != "not_sent":
            went_out.setdefault((row.intent_id, row.mail), row.started_at)
    return History(intent, [row for row in rows if row.intent_id == intent.id], sorted(went_out.values()))


def mail_key(intent_id: int, created_at: int, token_hash: bytes | None, mail: int) -> str:
    """Derived from what is kept anyway, so that every attempt of a mail has the same one."""
    return hashlib.sha256(f"{intent_id} {created_at} {mail} ".encode() + (token_hash or b"")).hexdigest()[:32]
