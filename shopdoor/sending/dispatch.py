"""The database side of sending: claiming the mail that the plan says is due, and recording what came of it."""

from collections.abc import Callable
from typing import NamedTuple

from shopdoor import audit
from shopdoor.clock import MINUTE, SECOND
from shopdoor.database import Tx
from shopdoor.errors import describe, log
from shopdoor.home import Home
from shopdoor.outbox import attempts, intents, leases, queue, refusals
from shopdoor.outbox.plan import Action, History, Rules, Step, load_history, next_step, step_if_reworded
from shopdoor.outbox.rows import SIGNUP, Attempt, Intent
from shopdoor.sending.compose import Composer
from shopdoor.transports.contract import Mail, Reason, Result, Transport


class Claim(NamedTuple):
    attempt_id: int
    intent: Intent
    step: Step
    mail: Mail


class Claims(NamedTuple):
    claimed: list[Claim]
    unclaimed: int = 0  # ready, but there was no connection for them
    look_again: bool = False  # something left the head of the queue unsent, so there may be more behind it


class Dispatcher:
    def __init__(
        self, home: Home, transport: Transport, lease: leases.Lease, looked_up: Callable[[Attempt, int], bool]
    ) -> None:
        """`looked_up` tells whether the transport has been asked about an attempt since a given time."""
        self._home, self._transport, self._lease, self._looked_up = home, transport, lease, looked_up
        self._composer = Composer(home)
        self.shop_is_refused = False  # then refused mail is seldom tried, since each try lengthens its wait

    def replan(self) -> None:
        """Waits are judged by this run's settings, so look again at all that an earlier run postponed."""
        home, rules = self._home, Rules.of(self._transport)
        with home.db.read() as tx:
            steps = {each: next_step(load_history(tx, home.keys, each), rules, tx.now) for each in queue.postponed(tx)}
        sooner = [each for each, step in steps.items() if step.at and (each.due_at is None or step.at < each.due_at)]
        for start in range(0, len(sooner), 200):
            with home.db.write() as tx:
                for intent in sooner[start : start + 200]:
                    queue.wake(tx, intent.id)

    def anything_due(self) -> bool:
        with self._home.db.read() as tx:
            return bool(queue.due(tx, 1, queue.signup_allowance(tx, self._home.settings.signup_mails_per_hour)))

    def claim(self, tx: Tx, slots: int, look_ahead: int = 0) -> Claims:
        """Begin an attempt for each of `slots` idle connections, and count up to `look_ahead` more that are ready."""
        if tx.now >= self._lease.expires_at:
            return Claims([])
        signups, in_reserve = allowance = queue.signup_allowance(tx, self._home.settings.signup_mails_per_hour)
        due = queue.due(tx, slots + look_ahead, allowance)
        claimed: list[Claim] = []
        for position, intent in enumerate(due):
            # Only the queue gives out the reserve, so a repeated signup must go back to its place there.
            capped = signups <= 0 or (in_reserve and intent.priority < SIGNUP)
            history = load_history(tx, self._home.keys, intent)
            ready = self._prepare(tx, history, Rules.of(self._transport, capped))
            if ready and len(claimed) == slots:
                return Claims(claimed, len(due) - position, position > len(claimed))
            if ready:
                claimed.append(self._begin(tx, history, *ready))
                signups -= ready[0].first_copy and intent.purpose.priority == SIGNUP
        return Claims(claimed, 0, len(due) > len(claimed))

    def _prepare(self, tx: Tx, history: History, rules: Rules) -> tuple[Step, Mail] | None:
        """Return what to submit now, or else take the intent off the head of the queue."""
        step = next_step(history, rules, tx.now)
        mail = self._compose(tx, history, step) if self._is_ready(tx, history, step) else None
        earlier = history.attempts_of(step.mail)
        if mail and earlier and earlier[-1].fingerprint != self._fingerprint(mail):
            step = step_if_reworded(history, step, rules, tx.now)
            mail = self._compose(tx, history, step) if self._is_ready(tx, history, step) else None
        return (step, mail) if mail else None

    def _is_ready(self, tx: Tx, history: History, step: Step) -> bool:
        """Whether the step is to submit now. Any other step is carried out here."""
        intent = history.intent
        if step.action is Action.EXPIRE:
            intents.expire(tx, intent.id)
        elif step.action is Action.NOTHING and not intent.purpose.has_link:
            intents.finish_notice(tx, intent.id)
        elif step.action is Action.IN_FLIGHT:
            queue.schedule(tx, intent.id, tx.now + SECOND)
        elif step.at is None or step.at > tx.now:
            queue.schedule(tx, intent.id, step.at)
        elif step.action is Action.RETRY and self.shop_is_refused and step.at > tx.now - 15 * MINUTE:
            queue.schedule(tx, intent.id, tx.now + MINUTE)
        elif step.lookup_since and not self._looked_up(history.unsettled[-1], step.lookup_since):
            queue.schedule(tx, intent.id, None)  # the look-up wakes it
        elif step.capped:
            queue.schedule(tx, intent.id, intent.due_at, behind_signup_cap=True)
        else:
            return True
        return False

    def _compose(self, tx: Tx, history: History, step: Step) -> Mail | None:
        intent, payload, earlier = history.intent, history.payload, history.attempts_of(step.mail)
        if payload is None:
            intents.give_up_unreadable(tx, intent.id)
            audit.record(tx, audit.Event.payload_unreadable, intent.account_id, intent_id=intent.id)
            log.warning("payload_unreadable intent=%d", intent.id)
            return None
        key, date = intent.mail_key(step.mail), earlier[0].started_at if earlier else intent.start_time(tx.now)
        try:
            return self._composer.compose(
                intent.purpose, key, date, payload.recipient, payload.token, intent.expires_at, _language(history, step)
            )
        except Exception as error:  # an owner's template can raise anything
            log.error("template_failed template=mail/%s.txt %s", intent.purpose, describe(error))
            refusals.set_fault(tx, "template", intent.purpose)
            queue.schedule(tx, intent.id, tx.now + MINUTE)
            return None

    def _fingerprint(self, mail: Mail) -> bytes | None:
        transport = self._transport
        return self._home.keys.request(transport.replay_identity(mail)) if transport.replay_window else None

    def _begin(self, tx: Tx, history: History, step: Step, mail: Mail) -> Claim:
        intent, replay, language = history.intent, step.action is Action.REPLAY, _language(history, step)
        if history.unsettled and not replay:
            attempts.settle(tx, intent.id, "resubmitted")
        attempt_id = attempts.begin(tx, intent, step.mail, self._lease.id, language, replay, self._fingerprint(mail))
        if step.first_copy and intent.purpose.has_link:
            attempts.count_against_caps(tx, attempt_id, history.recipient_key, signup=intent.purpose.priority == SIGNUP)
        return Claim(attempt_id, intent, step, mail)

    def record(self, tx: Tx, claim: Claim, result: Result) -> None:
        intent, replay = claim.intent, claim.step.action is Action.REPLAY
        if tx.now >= self._lease.expires_at:
            leases.recover(tx, self._lease.id)  # what follows is then kept as a resolution
        attempts.end(tx, claim.attempt_id, intent.id, result)
        if result.outcome == "accepted" and replay:
            attempts.settle(tx, intent.id, "replayed", mail=claim.step.mail)
        if replay or not intent.purpose.has_link:
            queue.wake(tx, intent.id)  # a request may be pending, or a notice finished
        if result.reason is Reason.RATE:
            refusals.set_fault(tx, "throttle", result.reason, tx.now + result.retry_after)


def _language(history: History, step: Step) -> str | None:
    """A retry keeps the language of the mail's first try, whatever has been asked for since."""
    return next((each.language for each in history.attempts_of(step.mail)), history.intent.language)
