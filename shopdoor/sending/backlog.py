"""How much mail is owed."""

from shopdoor.database import Tx
from shopdoor.outbox import queue
from shopdoor.outbox.history import load_history
from shopdoor.outbox.signup_cap import Room
from shopdoor.sending.plan import Action, Rules, next_step


def outstanding(tx: Tx, rules: Rules) -> int:
    """Active intents whose mail is due, backing off, in flight or unsettled."""
    # A double click is in the queue until the sender has looked at it, but nothing is owed for it.
    steps = [next_step(load_history(tx, each), rules, tx.now) for each in queue.due(tx, 50, Room())]
    return queue.size(tx) - sum(step.action is Action.NOTHING for step in steps)
