"""What happens next to an active intent, and when. The sender acts on it and the admin pages explain it."""

from enum import Enum, auto
from typing import NamedTuple, Self

from shopdoor.clock import DAY, HOUR, MINUTE, SECOND
from shopdoor.database import Tx
from shopdoor.keys import Keys
from shopdoor.outbox import attempts, intents, refusals
from shopdoor.outbox.rows import SIGNUP, Attempt, Intent, Purpose
from shopdoor.transports.contract import Transport

AT_ONCE, SPACING = 3, 15 * MINUTE  # a link's first mails go at once, and later ones this far apart
HOURLY, DAILY = 10, 6  # link mails to one address; the second while it is unconfirmed


class History(NamedTuple):
    """The facts from which an intent's next step follows."""

    intent: Intent
    attempts: list[Attempt]  # oldest first
    payload: intents.Payload | None
    recipient_key: bytes
    link_mails: list[int]  # when each of the last day's link mails to that address went out, oldest first

    @property
    def unsettled(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.is_unsettled]

    def attempts_of(self, mail: int) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.mail == mail]


def load_history(tx: Tx, keys: Keys, intent: Intent) -> History:
    payload = intents.unseal(tx, keys, intent)
    key = keys.limit(f"mail {payload.recipient.lower() if payload else ''}")
    sent = tx.column("SELECT at FROM link_mails WHERE recipient = :key ORDER BY at", key=key)
    return History(intent, attempts.of_intent(tx, intent.id), payload, key, sent)


class Action(Enum):
    NEW_MAIL = auto()
    RETRY = auto()  # the same mail, which was refused or proved absent, or which an admin ordered again
    REPLAY = auto()  # the same request, which the provider will not send twice
    RESUBMIT = auto()  # the same mail after a wait with no evidence: this alone may duplicate unasked
    HOLD = auto()  # an unknown that goes again only if the customer or an admin asks
    IN_FLIGHT = auto()
    EXPIRE = auto()
    NOTHING = auto()


class Step(NamedTuple):
    action: Action
    at: int | None = None
    mail: int = 0
    first_copy: bool = False  # nothing of this mail has gone out, so it will count against the caps
    limited: bool = False  # `at` is later than it would be without the address's caps
    capped: bool = False  # it is a signup, and the shop's cap on those is reached
    lookup_since: int | None = None  # it needs one last look for evidence, begun no earlier than this


class Rules(NamedTuple):
    cooldown: int
    wait: int
    resubmit: bool
    replay_window: int
    signups_capped: bool

    @classmethod
    def of(cls, transport: Transport, signups_capped: bool = False) -> Self:
        settings = transport.settings
        cooldown, wait = settings.resend_cooldown * SECOND, settings.unknown_wait * SECOND
        return cls(cooldown, wait, settings.unknown_policy == "resubmit", transport.replay_window, signups_capped)


def next_step(history: History, rules: Rules, now: int) -> Step:
    if history.intent.expires_at <= now:
        return Step(Action.EXPIRE)
    if not history.attempts:
        return _under_caps(history, rules, Action.NEW_MAIL, now, 1)
    last = history.attempts[-1]
    if last.outcome == "submitting":
        return Step(Action.IN_FLIGHT)
    tries = history.attempts_of(last.mail)
    if any(attempt.is_unsettled for attempt in tries):
        return _after_unknown(history, tries, rules, now)
    if (at := _retry_at(history, tries, now)) is not None:
        if all(attempt.outcome == "not_sent" for attempt in tries):
            return _under_caps(history, rules, Action.RETRY, at, last.mail)
        return Step(Action.RETRY, at, last.mail)
    if at := requested_at(history, rules):
        return _under_caps(history, rules, Action.NEW_MAIL, max(at, now), last.mail + 1)
    return Step(Action.NOTHING)


def step_if_reworded(history: History, step: Step, rules: Rules, now: int) -> Step:
    """In place of `step`, when the request to a provider that deduplicates would differ from its last try."""
    if step.action is Action.REPLAY:
        return next_step(history, rules._replace(replay_window=0), now)
    # If nothing went out it gets a new key, because the provider may refuse new words under the old one.
    return step._replace(mail=step.mail + 1) if step.first_copy else step


def expected_step(history: History, rules: Rules, now: int) -> Step:
    """For pages and alerts, which compose no mail. If the sender has put off a due replay, it found it reworded."""
    step, due_at = next_step(history, rules, now), history.intent.due_at
    if step.action is Action.REPLAY and (step.at or 0) <= now and (due_at is None or due_at > now):
        return step_if_reworded(history, step, rules, now)
    return step


def requested_at(history: History, rules: Rules) -> int | None:
    """From when a request since the last submission may have its mail. None if there is none to serve.

    A request within the cooldown is a double click. A press of "Send it again" is not: it waits the cooldown out,
    unless the link is opened meanwhile.
    """
    intent, served_at = history.intent, max(each.started_at for each in history.attempts if not each.replay)
    if intent.asked_at > served_at + rules.cooldown:
        return served_at  # at once, even if the clock has stepped back
    return served_at + rules.cooldown if (intent.resend_at or 0) > max(served_at, intent.opened_at or 0) else None


def _after_unknown(history: History, tries: list[Attempt], rules: Rules, now: int) -> Step:
    mail = tries[0].mail
    unsettled = [attempt for attempt in tries if attempt.is_unsettled]
    if rules.replay_window and unsettled[-1].fingerprint and tries[-1].reason not in refusals.ENDS_THE_MAIL:
        replays = tries[tries.index(unsettled[0]) + 1 :]
        at = now if not replays else refusals.retry_at(history.intent, replays)
        if max(at, now) < tries[0].started_at + rules.replay_window:
            return Step(Action.REPLAY, at, mail)

    waited = unsettled[-1].ended_at + rules.wait
    spent = any("resubmitted" in attempt.resolutions and not attempt.resubmitted_by_admin for attempt in tries)
    fallback = (
        Step(Action.RESUBMIT, waited, mail, lookup_since=waited) if rules.resubmit and not spent else Step(Action.HOLD)
    )
    if not (requested := requested_at(history, rules)):
        return fallback
    # One new mail serves both the request and the resubmission, unless a cap would hold it back.
    fresh = _under_caps(history, rules, Action.NEW_MAIL, max(waited, requested, now), mail + 1)
    if (fresh.limited or fresh.capped) and fallback.action is Action.RESUBMIT:
        return fallback
    return fresh._replace(lookup_since=waited)


def _retry_at(history: History, tries: list[Attempt], now: int) -> int | None:
    """When the last mail, with nothing unsettled, is to be submitted again; None if it is finished with."""
    last = tries[-1]
    if last.outcome == "accepted":
        return None
    if unknowns := [attempt for attempt in tries if attempt.outcome == "unknown"]:
        unknown = unknowns[-1]
        opened_since = (history.intent.opened_at or 0) > unknown.started_at
        if unknown.got_through or opened_since or unknown.resolutions == ["dismissed"]:
            return None
        if unknown.resubmitted_by_admin and all(attempt.replay for attempt in tries if attempt.id > unknown.id):
            return now
    return None if last.reason in refusals.ENDS_THE_MAIL else refusals.retry_at(history.intent, tries)


def _under_caps(history: History, rules: Rules, action: Action, at: int, mail: int) -> Step:
    intent, sent = history.intent, history.link_mails
    if not intent.purpose.has_link:
        return Step(action, at, mail, first_copy=True)
    caps = [(HOURLY, HOUR)] + [(DAILY, DAY)] * (intent.purpose in (Purpose.VERIFY, Purpose.ADDRESS_CHANGE))
    free_at = max(sent[-mails] + period if len(sent) >= mails else 0 for mails, period in caps)
    own = {each.mail: each.started_at for each in reversed(history.attempts) if each.outcome != "not_sent"}
    if len(own) >= AT_ONCE:
        free_at = max(free_at, intent.in_time(max(own.values()) + 1, max(own.values()) + SPACING))
    capped = intent.purpose.priority == SIGNUP and rules.signups_capped
    return Step(action, max(at, free_at), mail, first_copy=True, limited=free_at > at, capped=capped)
