"""How much mail is waiting."""

from shopdoor.database import Tx
from shopdoor.sending.history import load_history
from shopdoor.sending.plan import Action, Rules, next_step

UNSETTLED = "SELECT intent_id FROM attempts WHERE outcome = 'unknown' AND settled = 0"


def outstanding(tx: Tx, rules: Rules) -> int:
    """Active intents whose mail is due, backing off, in flight or unsettled."""
    waiting = tx.value(
        f"""SELECT (SELECT count(*) FROM intents WHERE lane < 3 AND due_at NOT NULL) + count(*) FROM intents
            WHERE id IN ({UNSETTLED} UNION ALL SELECT intent_id FROM attempts WHERE outcome = 'submitting')
              AND state = 'active' AND due_at IS NULL"""
    )
    # A double click is in the queue until the sender has looked at it, but nothing is owed for it.
    woken = tx.all(
        """SELECT * FROM (SELECT * FROM intents WHERE lane IN (0, 1) AND due_at <= :now LIMIT 50) AS woken
           WHERE EXISTS (SELECT 1 FROM attempts WHERE intent_id = woken.id)"""
    )
    steps = (next_step(load_history(tx, intent), rules, tx.now) for intent in woken)
    return int(waiting) - sum(step.action is Action.NOTHING for step in steps)
