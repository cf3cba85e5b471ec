"""The database side of a sender run: its lease, claiming mail, and recording what came of it."""

from collections.abc import Callable
from typing import NamedTuple

from shopdoor import audit
from shopdoor.clock import MINUTE, SECOND
from shopdoor.database import Row, Tx
from shopdoor.errors import describe
from shopdoor.home import Home
from shopdoor.logs import log
from shopdoor.outbox import attempts, intents, leases, resolutions, troubles
from shopdoor.outbox.intents import Lane
from shopdoor.sending import backlog
from shopdoor.sending.compose import Composer
from shopdoor.sending.history import History, load_history, mail_key
from shopdoor.sending.plan import Action, Rules, Step, is_unsettled, next_step
from shopdoor.sending.transports.contract import STOPS_ALL_MAIL, Mail, Reason, Result, Transport

_DUE = "FROM intents {join} WHERE lane IN (0, 1, :last_lane) AND due_at <= :now"


class Claim(NamedTuple):
    attempt_id: int
    intent: Row
    step: Step
    mail: Mail


class Claims(NamedTuple):
    claimed: list[Claim]
    unclaimed: int  # ready, but there was no connection for them
    triaged: bool  # something left the head of the queue, so look again at once


class Dispatcher:
    def __init__(self, home: Home, transport: Transport, looked_up: Callable[[int, int], bool]) -> None:
        """`looked_up` tells whether the transport has been asked about an attempt since a given time."""
        self._home, self._transport, self._looked_up = home, transport, looked_up
        self._composer = Composer(home)
        self._rules = Rules.of(transport)
        self._duration = home.settings.lease_seconds * SECOND
        self._cap_seen_at = -MINUTE
        self._template_failed = False
        self.lease_id = 0
        self.lease_expires_at = 0

    def take_lease(self) -> bool:
        with self._home.db.read() as tx:
            outstanding = backlog.outstanding(tx, self._rules)
        with self._home.db.write() as tx:
            lease_id = leases.take(tx, self._duration, outstanding)
            if lease_id is None:
                return False
            troubles.clear(tx, "template")
        self.lease_id, self.lease_expires_at = lease_id, tx.now + self._duration
        self._rules = self._rules._replace(lease_id=lease_id)
        return True

    def holds_lease(self) -> bool:
        return self._home.db.clock() < self.lease_expires_at

    def renew_lease(self) -> None:
        with self._home.db.write() as tx:
            renewed = leases.renew(tx, self.lease_id, self._duration)
        self.lease_expires_at = max(self.lease_expires_at, tx.now + self._duration) if renewed else 0

    def release_lease(self) -> None:
        with self._home.db.write() as tx:
            leases.release(tx, self.lease_id)
        self.lease_expires_at = 0

    def recover_leases(self) -> None:
        with self._home.db.write() as tx:
            recovered = leases.expired(tx)
            for lease_id in recovered:
                leases.recover(tx, lease_id)
        for lease_id in recovered:
            log.warning("lease_recovered lease=%d", lease_id)

    def replan(self) -> None:
        """Waits are judged by this run's settings, so look again at all that an earlier run put off."""
        with self._home.db.read() as tx:
            waiting = tx.all(
                f"""SELECT * FROM intents WHERE state = 'active' AND id IN
                        (SELECT id FROM intents WHERE lane IN (0, 1) AND due_at > :now UNION {backlog.UNSETTLED})"""
            )
            sooner = [intent.id for intent in waiting if self._is_sooner(tx, intent)]
        for start in range(0, len(sooner), 200):
            with self._home.db.write() as tx:
                for intent_id in sooner[start : start + 200]:
                    intents.wake(tx, intent_id)

    def _is_sooner(self, tx: Tx, intent: Row) -> bool:
        at = next_step(load_history(tx, intent), self._rules, tx.now).at
        return at is not None and (intent.due_at is None or at < intent.due_at)

    def anything_due(self) -> bool:
        with self._home.db.read() as tx:
            capped = 0 <= tx.now - self._cap_seen_at < SECOND
            return bool(tx.one(f"SELECT 1 {_DUE.format(join='')} LIMIT 1", last_lane=1 if capped else 2))

    def claim(self, tx: Tx, slots: int, look_ahead: int = 0) -> Claims:
        """Begin an attempt for each of `slots` idle connections, resets first. Nothing is claimed ahead."""
        if tx.now >= self.lease_expires_at:
            return Claims([], 0, False)
        signup_room = self._home.settings.signup_mails_per_hour - attempts.signup_mails_in_last_hour(tx)
        if signup_room <= 0:
            self._cap_seen_at = tx.now
        due = tx.all(
            f"SELECT * {_DUE.format(join='LEFT JOIN payloads ON intent_id = id')} ORDER BY lane, due_at LIMIT :most",
            last_lane=2 if signup_room > 0 else 1,
            most=slots + look_ahead,
        )
        claimed: list[Claim] = []
        for position, intent in enumerate(due):
            try:
                ready = self._triage(tx, intent, self._rules._replace(signups_capped=signup_room <= 0))
            except _Unwritable as error:
                self._put_off(tx, intent, error)
                continue
            if ready and len(claimed) == slots:
                return Claims(claimed, len(due) - position, position > len(claimed))
            if ready:
                claimed.append(self._begin(tx, *ready))
                signup_room -= _is_signup_mail(intent, ready[1])
        return Claims(claimed, 0, len(due) > len(claimed))

    def _triage(self, tx: Tx, intent: Row, rules: Rules) -> tuple[History, Step, Mail] | None:
        """Return what to submit now, or else take the intent off the head of the queue."""
        if intent.expires_at <= tx.now:
            intents.expire(tx, intent.id)
            return None
        history = load_history(tx, intent)
        step = next_step(history, rules, tx.now)
        lane = _lane_under_way(intent)
        if step.action is Action.NOTHING and intent.token_hash is None:
            intents.finish_notice(tx, intent.id)
        elif step.action is Action.IN_FLIGHT:
            intents.schedule(tx, intent.id, tx.now + SECOND, lane)
        elif step.at is None or step.at > tx.now:
            intents.schedule(tx, intent.id, step.at, lane)
        elif self._awaits_lookup(history):
            intents.schedule(tx, intent.id, None, lane)  # the look-up wakes it
        elif rules.signups_capped and _is_signup_mail(intent, step):
            intents.schedule(tx, intent.id, intent.due_at, Lane.SIGNUP)
        elif (payload := intents.unseal(self._home.keys, intent)) is None:
            intents.give_up_unreadable(tx, intent.id)
            audit.record(tx, audit.Event.payload_unreadable, intent.account_id, intent_id=intent.id)
            log.warning("payload_unreadable intent=%d", intent.id)
        else:
            mail = self._compose(tx, history, step, payload)
            earlier = history.attempts_of(step.mail)
            if earlier and earlier[-1].fingerprint != self._fingerprint(mail):
                if step.action is Action.REPLAY:  # a changed request is no replay
                    return self._triage(tx, intent, rules._replace(replay_window=0))
                if step.counts:  # nothing went out, and a provider may refuse new words under the old key
                    step = step._replace(mail=step.mail + 1)
                    mail = self._compose(tx, history, step, payload)
            return history, step, mail
        return None

    def _awaits_lookup(self, history: History) -> bool:
        """The wait is over, but nothing goes again before one last look for evidence."""
        doubts = [attempt for attempt in history.attempts if is_unsettled(attempt)]
        return bool(doubts) and not self._looked_up(doubts[-1].id, doubts[-1].ended_at + self._rules.wait)

    def _compose(self, tx: Tx, history: History, step: Step, payload: intents.Payload) -> Mail:
        intent, earlier = history.intent, history.attempts_of(step.mail)
        key = mail_key(intent.id, intent.created_at, intent.token_hash, step.mail)
        date = earlier[0].started_at if earlier else _start_time(tx, intent)
        try:
            return self._composer.compose(intent.purpose, key, date, *payload, intent.expires_at)
        except Exception as error:  # an owner's template can raise anything
            raise _Unwritable(describe(error)) from None

    def _put_off(self, tx: Tx, intent: Row, error: Exception) -> None:
        intents.schedule(tx, intent.id, tx.now + MINUTE, _lane_under_way(intent))
        troubles.report(tx, "template", intent.purpose)
        if not self._template_failed:
            log.error("template_failed template=mail/%s.txt %s", intent.purpose, error)
        self._template_failed = True

    def _fingerprint(self, mail: Mail) -> bytes | None:
        return self._home.keys.request(self._transport.replay_identity(mail)) if self._rules.replay_window else None

    def _begin(self, tx: Tx, history: History, step: Step, mail: Mail) -> Claim:
        intent, replay = history.intent, step.action is Action.REPLAY
        if not replay and any(is_unsettled(attempt) for attempt in history.attempts):
            resolutions.mark_resubmitted(tx, intent.id)
        attempt_id = attempts.begin(
            tx,
            intent.id,
            step.mail,
            self.lease_id,
            _start_time(tx, intent),
            replay=replay,
            fingerprint=self._fingerprint(mail),
        )
        if _is_signup_mail(intent, step):
            attempts.count_signup_mail(tx, attempt_id)
        intents.schedule(tx, intent.id, None, _lane_under_way(intent))
        return Claim(attempt_id, intent, step, mail)

    def may_finish(self, claim: Claim) -> bool:
        """Asked just before the end-of-message: none is written for an expired lease or an expired link."""
        return bool(self._home.db.clock() < min(self.lease_expires_at, claim.intent.expires_at))

    def record(self, tx: Tx, claim: Claim, result: Result) -> None:
        if tx.now >= self.lease_expires_at:
            leases.recover(tx, self.lease_id)  # what follows is then kept as a resolution
        attempt_id, intent_id = claim.attempt_id, claim.intent.id
        if result.outcome == "accepted":
            attempts.accept(tx, attempt_id, intent_id, result.code, result.correlation)
            if claim.step.action is Action.REPLAY:
                resolutions.mark_replayed(tx, intent_id, claim.step.mail)
            if claim.step.action is Action.REPLAY or claim.intent.token_hash is None:
                intents.wake(tx, intent_id)  # a request may be pending, or a notice finished
        elif result.outcome == "not_sent":
            attempts.mark_not_sent(tx, attempt_id, intent_id, result.reason, result.code)
        else:
            attempts.mark_unknown(tx, attempt_id, intent_id, result.reason, result.code)
        if result.reason is Reason.RATE:
            troubles.report(tx, "rate", result.reason, tx.now + result.retry_after)
        elif result.reason in STOPS_ALL_MAIL or (
            result.reason is Reason.POLICY and not attempts.overtaken(tx, intent_id)
        ):
            troubles.report(tx, "submit", result.reason)


class _Unwritable(Exception):
    """A mail template failed."""


def _is_signup_mail(intent: Row, step: Step) -> bool:
    return step.counts and intent.purpose == "verify"


def _start_time(tx: Tx, intent: Row) -> int:
    """Never before the request that it serves or an earlier opening, even if the clock has stepped back."""
    return int(max(tx.now, intent.asked_at, intent.opened_at or 0))


def _lane_under_way(intent: Row) -> Lane:
    """A signup that has been looked at leaves the capped lane, so that its retries are not held back."""
    return Lane(min(intent.lane, Lane.ORDINARY))
