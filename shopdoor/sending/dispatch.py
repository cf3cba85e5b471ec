"""The database side of sending: claiming the mail that plan.py says is due, and recording what came of it."""

from collections.abc import Callable
from typing import NamedTuple

from shopdoor import audit
from shopdoor.clock import MINUTE, SECOND
from shopdoor.database import Tx
from shopdoor.errors import describe, log
from shopdoor.home import Home
from shopdoor.outbox import attempts, faults, intents, leases, queue, resolutions, signup_cap
from shopdoor.outbox.history import History, load_history
from shopdoor.outbox.rows import Intent
from shopdoor.sending import blame
from shopdoor.sending.compose import Composer
from shopdoor.sending.lease import Lease
from shopdoor.sending.plan import Action, Rules, Step, first_to_release, is_capped, next_step, step_if_reworded
from shopdoor.transports.contract import STOPS_ALL_MAIL, Mail, Reason, Result, Transport


class Claim(NamedTuple):
    attempt_id: int
    intent: Intent
    step: Step
    mail: Mail


class Claims(NamedTuple):
    claimed: list[Claim]
    unclaimed: int = 0  # ready, but there was no connection for them
    look_again: bool = False  # something left the head of the queue unsent, so there may be more behind it

    @property
    def found_work(self) -> bool:
        return bool(self.claimed or self.unclaimed or self.look_again)


class _TemplateFailed(Exception):
    pass


class Dispatcher:
    def __init__(self, home: Home, transport: Transport, lease: Lease, looked_up: Callable[[int, int], bool]) -> None:
        """`looked_up` tells whether the transport has been asked about an attempt since a given time."""
        self._home, self._transport, self._lease, self._looked_up = home, transport, lease, looked_up
        self._composer = Composer(home)
        self._template_failed = False
        self._released_up_to = 0

    def _rules(self, signups_capped: bool = False) -> Rules:
        return Rules.of(self._transport)._replace(released_up_to=self._released_up_to, signups_capped=signups_capped)

    def _signup_room(self, tx: Tx) -> signup_cap.Room:
        return signup_cap.room(tx, self._home.settings.signup_mails_per_hour)

    def replan(self) -> None:
        """Waits are judged by this run's settings, so look again at all that an earlier run put off."""
        with self._home.db.read() as tx:
            postponed = [load_history(tx, each) for each in queue.postponed(tx)]
        self._released_up_to = first_to_release(postponed)
        times = {each.intent: next_step(each, self._rules(), tx.now).at for each in postponed}
        sooner = [each for each, at in times.items() if at is not None and (each.due_at is None or at < each.due_at)]
        for start in range(0, len(sooner), 200):
            with self._home.db.write() as tx:
                for intent in sooner[start : start + 200]:
                    queue.wake(tx, intent.id)

    def anything_due(self) -> bool:
        with self._home.db.read() as tx:
            return bool(queue.due(tx, 1, self._signup_room(tx)))

    def claim(self, tx: Tx, slots: int, look_ahead: int = 0) -> Claims:
        """Begin an attempt for each of `slots` idle connections, and count up to `look_ahead` more that are ready."""
        if not self._lease.is_held(tx.now):
            return Claims([])
        room = self._signup_room(tx)
        due = queue.due(tx, slots + look_ahead, room)
        claimed: list[Claim] = []
        for position, intent in enumerate(due):
            history = load_history(tx, intent)
            try:
                ready = self._prepare(tx, history, self._rules(signups_capped=is_capped(intent, room)))
            except _TemplateFailed as error:
                self._put_off(tx, intent, error)
                continue
            if ready and len(claimed) == slots:
                return Claims(claimed, len(due) - position, position > len(claimed))
            if ready:
                claimed.append(self._begin(tx, history, *ready))
                room = room._replace(mails=room.mails - ready[0].signup)
        return Claims(claimed, 0, len(due) > len(claimed))

    def _prepare(self, tx: Tx, history: History, rules: Rules) -> tuple[Step, Mail] | None:
        """Return what to submit now, or else take the intent off the head of the queue."""
        step = next_step(history, rules, tx.now)
        if not self._is_ready(tx, history, step) or not (mail := self._compose(tx, history, step)):
            return None
        earlier = history.attempts_of(step.mail)
        if earlier and earlier[-1].fingerprint != self._fingerprint(mail):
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
        elif step.lookup_since and not self._looked_up(history.unsettled[-1].id, step.lookup_since):
            queue.schedule(tx, intent.id, None)  # the look-up wakes it
        elif step.capped:
            queue.schedule(tx, intent.id, intent.due_at, behind_signup_cap=True)
        else:
            return True
        return False

    def _compose(self, tx: Tx, history: History, step: Step) -> Mail | None:
        intent, earlier = history.intent, history.attempts_of(step.mail)
        payload = intents.unseal(tx, self._home.keys, intent)
        if payload is None:
            intents.give_up_unreadable(tx, intent.id)
            audit.record(tx, audit.Event.payload_unreadable, intent.account_id, intent_id=intent.id)
            log.warning("payload_unreadable intent=%d", intent.id)
            return None
        date = earlier[0].started_at if earlier else _start_time(tx, intent)
        key, language = intent.mail_key(step.mail), _language(history, step)
        try:
            return self._composer.compose(
                intent.purpose, key, date, payload.recipient, payload.token, intent.expires_at, language
            )
        except Exception as error:  # an owner's template can raise anything
            raise _TemplateFailed(describe(error)) from None

    def _put_off(self, tx: Tx, intent: Intent, error: Exception) -> None:
        queue.schedule(tx, intent.id, tx.now + MINUTE)
        faults.report(tx, "template", intent.purpose)
        if not self._template_failed:
            log.error("template_failed template=mail/%s.txt %s", intent.purpose, error)
        self._template_failed = True

    def _fingerprint(self, mail: Mail) -> bytes | None:
        transport = self._transport
        return self._home.keys.request(transport.replay_identity(mail)) if transport.replay_window else None

    def _begin(self, tx: Tx, history: History, step: Step, mail: Mail) -> Claim:
        intent, replay = history.intent, step.action is Action.REPLAY
        if history.unsettled and not replay:
            resolutions.mark_resubmitted(tx, intent.id)
        at, fingerprint = _start_time(tx, intent), self._fingerprint(mail)
        attempt_id = attempts.begin(
            tx,
            intent.id,
            step.mail,
            self._lease.id,
            at,
            _language(history, step),
            replay=replay,
            fingerprint=fingerprint,
        )
        if step.signup:
            signup_cap.take(tx, attempt_id)
        return Claim(attempt_id, intent, step, mail)

    def may_finish(self, claim: Claim) -> bool:
        """Asked just before the end-of-message: none is written for an expired lease or an expired link."""
        now = self._home.db.clock()
        return self._lease.is_held(now) and now < claim.intent.expires_at

    def record(self, tx: Tx, claim: Claim, result: Result) -> None:
        if tx.now >= self._lease.expires_at:
            leases.recover(tx, self._lease.id)  # what follows is then kept as a resolution
        if result.outcome == "accepted":
            self._record_acceptance(tx, claim, result)
        elif result.outcome == "not_sent":
            _record_refusal(tx, claim, result)
        else:
            attempts.mark_unknown(tx, claim.attempt_id, claim.intent.id, result.reason, result.code)

    def _record_acceptance(self, tx: Tx, claim: Claim, result: Result) -> None:
        intent = claim.intent
        attempts.accept(tx, claim.attempt_id, intent.id, result.code, result.correlation)
        if claim.step.action is Action.REPLAY:
            resolutions.mark_replayed(tx, intent.id, claim.step.mail)
        if claim.step.action is Action.REPLAY or not intent.purpose.has_link:
            queue.wake(tx, intent.id)  # a request may be pending, or a notice finished
        self._released_up_to = max(self._released_up_to, claim.attempt_id)
        if faults.clear(tx, "submit"):
            queue.wake_postponed(tx)


def _record_refusal(tx: Tx, claim: Claim, result: Result) -> None:
    reason = blame.reason_for(tx, claim.intent.id, claim.step.mail, result.reason)
    attempts.mark_not_sent(tx, claim.attempt_id, claim.intent.id, reason, result.code)
    if reason is Reason.RATE:
        faults.report(tx, "rate", reason, tx.now + result.retry_after)
    elif reason in STOPS_ALL_MAIL or reason is Reason.POLICY:
        faults.report(tx, "submit", reason)


def _language(history: History, step: Step) -> str | None:
    """A retry keeps the language of the mail's first try, whatever has been asked for since."""
    return next((each.language for each in history.attempts_of(step.mail)), history.intent.language)


def _start_time(tx: Tx, intent: Intent) -> int:
    """Never before the request that it serves or an earlier opening, even if the clock has stepped back."""
    return max(tx.now, intent.asked_at, intent.opened_at or 0)
