"""The facts about one intent from which its next step follows."""

from typing import NamedTuple

from shopdoor.clock import DAY
from shopdoor.database import Tx
from shopdoor.outbox.rows import SELECT_ATTEMPTS, Attempt, Intent


class History(NamedTuple):
    intent: Intent
    attempts: list[Attempt]  # oldest first
    link_mails: list[int]  # when each of the account's recent link mails first went out, oldest first

    @property
    def unsettled(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.is_unsettled]

    def attempts_of(self, mail: int) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.mail == mail]


def load_history(tx: Tx, intent: Intent) -> History:
    recent = tx.rows(
        Attempt,
        f"""{SELECT_ATTEMPTS} WHERE intent_id IN (SELECT :intent UNION ALL
                SELECT id FROM intents WHERE account_id = :account AND token_hash NOT NULL AND expires_at > :since)
            ORDER BY id""",
        account=intent.account_id,
        intent=intent.id,
        since=tx.now - DAY,
    )
    went_out: dict[tuple[int, int], int] = {}
    for attempt in recent:
        if attempt.outcome != "not_sent":
            went_out.setdefault((attempt.intent_id, attempt.mail), attempt.started_at)
    return History(intent, [each for each in recent if each.intent_id == intent.id], sorted(went_out.values()))
