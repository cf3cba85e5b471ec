"""What an admin may decide about an unsettled unknown. A second click finds it settled, and does nothing."""

from shopdoor import audit
from shopdoor.audit import Event
from shopdoor.database import Tx
from shopdoor.outbox import queue, resolutions
from shopdoor.outbox.rows import Intent


def decide(tx: Tx, attempt_id: int, admin_id: int, *, send_again: bool) -> bool:
    intent = tx.row(
        Intent,
        """SELECT intents.* FROM attempts JOIN intents ON intents.id = intent_id
           WHERE attempts.id = :id AND outcome = 'unknown' AND NOT settled AND expires_at > :now""",
        id=attempt_id,
    )
    if intent is None:
        return False
    (resolutions.mark_resubmitted if send_again else resolutions.dismiss)(tx, intent.id, admin_id)
    queue.schedule(tx, intent.id, tx.now)
    event = Event.resubmitted if send_again else Event.dismissed
    audit.record(tx, event, intent.account_id, intent_id=intent.id, admin_id=admin_id)
    return True
