"""What happens next to an active intent, and when. The sender acts on it and the admin pages explain it."""

from collections.abc import Iterable
from enum import Enum, auto
from itertools import takewhile
from typing import NamedTuple, Self

from shopdoor.clock import MINUTE, SECOND, doubling
from shopdoor.outbox.history import History
from shopdoor.outbox.rows import SIGNUP, Attempt, Intent
from shopdoor.outbox.signup_cap import Room
from shopdoor.transports.contract import ENDS_THE_MAIL, STOPS_ALL_MAIL, Reason, Transport

FREE_RATE_REFUSALS = 5
_SERVERS_FAILURES = {*STOPS_ALL_MAIL, Reason.RATE, Reason.RECONNECT}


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
    limited: bool = False  # `at` is later than it would be without the account's caps
    signup: bool = False  # it needs room under the shop's cap on signup mail
    capped: bool = False  # and there is none for it now
    lookup_since: int | None = None  # it needs one last look for evidence, begun no earlier than this


class Rules(NamedTuple):
    cooldown: int
    wait: int
    resubmit: bool
    replay_window: int
    signups_capped: bool = False
    released_up_to: int = 0  # an attempt's id: doubtful refusals up to it need not wait out their back-off

    @classmethod
    def of(cls, transport: Transport) -> Self:
        settings = transport.settings
        return cls(
            settings.resend_cooldown * SECOND,
            settings.unknown_wait * SECOND,
            settings.unknown_policy == "resubmit",
            transport.replay_window,
        )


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
    if (at := _retry_at(history, tries, rules, now)) is not None:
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


def is_capped(intent: Intent, room: Room) -> bool:
    """Only the queue gives out the reserve, so a repeated signup must go back to its place there."""
    return room.mails <= 0 or (room.in_reserve and intent.priority < SIGNUP)


def first_to_release(postponed: Iterable[History]) -> int:
    """Of the mails that were refused in doubt, a run sends the oldest at once, to see if the shop is still refused."""
    last_tries = [each.attempts[-1] for each in postponed if each.attempts]
    return min((each.id for each in last_tries if each.reason is Reason.POLICY), default=0)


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
    if rules.replay_window and unsettled[-1].fingerprint and tries[-1].reason not in ENDS_THE_MAIL:
        at = now if tries[-1] is unsettled[0] else _after_failure(tries[tries.index(unsettled[0]) + 1 :], rules, now)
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


def _retry_at(history: History, tries: list[Attempt], rules: Rules, now: int) -> int | None:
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
    return None if last.reason in ENDS_THE_MAIL else _after_failure(tries, rules, now)


def _after_failure(tries: list[Attempt], rules: Rules, now: int) -> int:
    """A mail backs off for its own failures. For the server's, the whole run slows down instead."""
    last = tries[-1]
    streak = list(takewhile(lambda attempt: "resubmitted" not in attempt.resolutions, reversed(tries)))
    own = sum(attempt.reason not in _SERVERS_FAILURES for attempt in streak)
    # A "slow down" that keeps meeting one mail may be about that mail, so the others get their turn.
    excess = max(sum(attempt.reason is Reason.RATE for attempt in streak) - FREE_RATE_REFUSALS, 0)
    if last.reason is Reason.RATE and excess:
        return last.ended_at + doubling(excess, 15 * SECOND, 15 * MINUTE)
    if last.reason in _SERVERS_FAILURES or (last.reason is Reason.POLICY and last.id <= rules.released_up_to):
        return now
    return last.ended_at + doubling(own, 15 * SECOND, 15 * MINUTE)


def _under_caps(history: History, rules: Rules, action: Action, at: int, mail: int) -> Step:
    purpose, sent = history.intent.purpose, history.link_mails
    free_at = max([sent[-cap.mails] + cap.period for cap in purpose.caps if len(sent) >= cap.mails], default=0)
    signup = purpose.priority == SIGNUP
    capped = signup and rules.signups_capped
    return Step(action, max(at, free_at), mail, first_copy=True, limited=free_at > at, signup=signup, capped=capped)
