"""What happens next to an intent: the sender's own plan, in an owner's words."""

from shopdoor.database import Tx
from shopdoor.monitoring.status import current_status
from shopdoor.monitoring.wording import Times
from shopdoor.outbox import leases
from shopdoor.outbox.history import History
from shopdoor.outbox.rows import Purpose
from shopdoor.sending.plan import Action, Step, expected_step, next_step, requested_at
from shopdoor.settings import Settings
from shopdoor.transports.contract import Reason

NOTHING_MORE = "Nothing more is sent unless it is asked for again."
_DUE = {
    Action.NEW_MAIL: "A new mail is due {}.",
    Action.RETRY: "Another try is due {}.",
    Action.REPLAY: "Another try is due {}, in a form that the provider will not send twice.",
    Action.RESUBMIT: "Another try is due {}, unless something shows first that the mail got through.",
}
_NEVER_MAILED = {Purpose.VERIFY: "the address had no account", Purpose.RESET: "the account was disabled"}
_LIMIT = "this customer's limit on mail"


class Outlook:
    def __init__(self, tx: Tx, settings: Settings) -> None:
        self._now, self._when = tx.now, Times(tx.now, settings.zone)
        self._status, self._dead_leases = current_status(tx, settings), leases.expired(tx)
        self._rules = self._status.rules

    def _step(self, history: History) -> Step:
        is_active = history.intent.state == "active"
        return expected_step(history, self._rules, self._now) if is_active else Step(Action.EXPIRE)

    def owes_new_mail(self, history: History) -> bool:
        """Whether the last request waits, or waited in vain, for a mail of its own."""
        if not history.attempts:
            return True
        action = self._step(history).action
        return action is Action.NEW_MAIL or (action is Action.EXPIRE and bool(requested_at(history, self._rules)))

    def of(self, history: History) -> str:
        intent, step = history.intent, self._step(history)
        if not intent.mailed:
            why = _NEVER_MAILED.get(intent.purpose, "another customer had the new address")
            return f"No mail is sent, because {why} when it was asked for."
        if step.action is Action.EXPIRE:
            return self._closed(history)
        if step.action is Action.IN_FLIGHT:
            if history.attempts[-1].lease_id in self._dead_leases:
                return "The sender stopped during the last try. Its next run counts that try as unknown."
            return "That depends on the answer to the last try."
        if step.action is Action.HOLD:
            return "It is held: it goes again only if the customer asks again or an admin sends it."
        if step.at is None:
            return NOTHING_MORE
        limit = f"{_LIMIT} ({', '.join(f'{cap.mails} {cap.per}' for cap in intent.purpose.caps)})"
        if step.at >= intent.expires_at:
            until = f" Until {self._when(step.at)}, {limit} is reached." if step.limited else ""
            return f"No mail is due, because its time runs out first.{until}"
        # After a refusal that may be the shop's, the sender tries sooner if there is reason to hope.
        may_be_sooner = step.action is Action.RETRY and history.attempts[-1].reason is Reason.POLICY
        when = "now" if step.at <= self._now else f"{'by' if may_be_sooner else 'at'} {self._when(step.at)}"
        due = _DUE[step.action].format(when)
        if obstacle := f"{limit} is reached" if step.limited else self._obstacle(history, step):
            return f"{due} It waits because {obstacle}."
        if step.capped:
            return f"{due} It may have to wait its turn under the shop's hourly limit on signup mail."
        return due

    def _closed(self, history: History) -> str:
        if not self.owes_new_mail(history):
            return "This mail is not tried again."
        asked_at = history.intent.asked_at
        as_it_was = history._replace(link_mails=[at for at in history.link_mails if at <= asked_at])
        why = f" When it was asked for, {_LIMIT} was reached."
        return f"It ended before a mail could go.{why if next_step(as_it_was, self._rules, asked_at).limited else ''}"

    def _obstacle(self, history: History, step: Step) -> str | None:
        status = self._status
        if status.sender_stopped:
            return "the shop's sender is not running"
        if status.broken_template == history.intent.purpose:
            return "the shop's template for it is broken"
        if step.at and step.at > self._now:
            return None
        if status.transport_fault:
            return status.transport_fault.what
        if status.paused_until > self._now:
            return f"the provider has asked us to pause until {self._when(status.paused_until)}"
        return None
