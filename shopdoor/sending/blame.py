"""Whose fault a refusal is: the recipient's or the shop's. One reply seldom tells, but the attempts around it do."""

from shopdoor.database import Tx
from shopdoor.outbox import attempts, faults
from shopdoor.outbox.rows import Attempt
from shopdoor.transports.contract import Reason

SEVERAL = 3


def reason_for(tx: Tx, intent_id: int, mail: int, reason: Reason | None) -> Reason | None:
    """A doubtful refusal that comes again after other mail was accepted is about this mail."""
    if reason is Reason.POLICY and attempts.was_refused_before(tx, intent_id, mail, attempts.last_accepted(tx)):
        return Reason.BARRED
    return reason


def review(tx: Tx) -> None:
    """Several recipients refused with nothing accepted between them are the shop's trouble, whatever the replies said.

    Call this once the mail that was in flight beside them has its answers.
    """
    accepted = attempts.last_accepted(tx)
    refusals = [each for each in attempts.after(tx, accepted) if _may_be_the_shops(tx, each, accepted)]
    since = accepted.ended_at if accepted else 0
    if len({each.intent_id for each in refusals if each.started_at >= since}) >= SEVERAL:
        for refusal in refusals:
            if refusal.reason is not Reason.POLICY:
                attempts.reconsider(tx, refusal.id, refusal.intent_id, Reason.POLICY)
    elif all(refusal.reason is not Reason.POLICY for refusal in refusals):
        return
    if "submit" not in faults.current(tx):
        faults.report(tx, "submit", Reason.POLICY, refusals[0].ended_at)


def _may_be_the_shops(tx: Tx, attempt: Attempt, accepted: Attempt | None) -> bool:
    if attempt.reason is Reason.RECIPIENT:  # said again after other mail was accepted, it is proof
        return not attempts.was_refused_before(tx, attempt.intent_id, attempt.mail, accepted)
    return attempt.reason in (Reason.POLICY, Reason.BARRED)
