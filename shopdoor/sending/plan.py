"""What happens next to an active intent, and when. The sender acts on it and the admin pages explain it."""

from enum import Enum, auto
from itertools import takewhile
from typing import NamedTuple, Self

from shopdoor.clock import DAY, HOUR, MINUTE, SECOND, doubling
from shopdoor.database import Row
from shopdoor.sending.history import History
from shopdoor.sending.transports.contract import ENDS_THE_MAIL, STOPS_ALL_MAIL, Reason, Transport

MAILS_PER_HOUR = 3
UNCONFIRMED_MAILS_PER_DAY = 6
TAKEN = {"found", "link_opened", "link_used", "replayed"}  # resolutions that show the mail got through


class Action(Enum):
    NEW_MAIL = auto()
    RETRY = auto()  # the same mail, which was refused or proved absent, or which an admin ordered again
    REPLAY = auto()  # the same request, which the provider will not send twice
    RESUBMIT = auto()  # the same mail after a wait with no evidence: this alone may duplicate unasked
    HOLD = auto()
    IN_FLIGHT = auto()
    NOTHING = auto()


class Step(NamedTuple):
    action: Action
    at: int | None = None
    mail: int = 0
    counts: bool = False  # against the caps
    limited: bool = False  # `at` is later than it would be without the account's caps


class Rules(NamedTuple):
    cooldown: int
    wait: int
    resubmit: bool
    replay_window: int
    signups_capped: bool = False
    lease_id: int | None = None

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
    if not history.attempts:
        return _under_caps(history, Action.NEW_MAIL, now, 1)
    last = history.attempts[-1]
    if last.outcome == "submitting":
        return Step(Action.IN_FLIGHT)
    tries = history.attempts_of(last.mail)
    if any(is_unsettled(attempt) for attempt in tries):
        return _in_doubt(history, tries, rules, now)
    if (at := _owed_at(history, tries, rules, now)) is not None:
        if all(attempt.outcome == "not_sent" for attempt in tries):
            return _under_caps(history, Action.RETRY, at, last.mail)
        return Step(Action.RETRY, at, last.mail)
    if asked_again(history, rules):
        return _under_caps(history, Action.NEW_MAIL, now, last.mail + 1)
    return Step(Action.NOTHING)


def expected_step(history: History, rules: Rules, now: int) -> Step:
    """For onlookers. A due replay that the sender has put off is one whose request has changed, and so no replay."""
    step, due_at = next_step(history, rules, now), history.intent.due_at
    if step.action is Action.REPLAY and (step.at or 0) <= now and (due_at is None or due_at > now):
        return next_step(history, rules._replace(replay_window=0), now)
    return step


def is_unsettled(attempt: Row) -> bool:
    return bool(attempt.outcome == "unknown" and not attempt.settled)


def asked_again(history: History, rules: Rules) -> bool:
    """A request before the last submission, or within the cooldown after it, is a double click."""
    served_at = max(attempt.started_at for attempt in history.attempts if not attempt.replay)
    return bool(history.intent.asked_at > served_at + rules.cooldown)


def _in_doubt(history: History, tries: list[Row], rules: Rules, now: int) -> Step:
    mail = tries[0].mail
    doubts = [attempt for attempt in tries if is_unsettled(attempt)]
    if rules.replay_window and doubts[-1].fingerprint and tries[-1].reason not in ENDS_THE_MAIL:
        at = now if tries[-1] is doubts[0] else _after_failure(tries[tries.index(doubts[0]) + 1 :], rules, now)
        if max(at, now) < tries[0].started_at + rules.replay_window:
            return Step(Action.REPLAY, at, mail)

    waited = doubts[-1].ended_at + rules.wait
    spent = any("resubmitted" in attempt.resolutions and not attempt.ordered for attempt in tries)
    fallback = Step(Action.RESUBMIT, waited, mail) if rules.resubmit and not spent else Step(Action.HOLD)
    if not asked_again(history, rules):
        return fallback
    # One new mail serves both the request and the resubmission, unless a cap would hold it back.
    fresh = _under_caps(history, Action.NEW_MAIL, max(waited, now), mail + 1)
    held_back = fresh.limited or (rules.signups_capped and history.intent.purpose == "verify")
    return fallback if held_back and fallback.action is Action.RESUBMIT else fresh


def _owed_at(history: History, tries: list[Row], rules: Rules, now: int) -> int | None:
    """When the last mail, with nothing unsettled, is to be submitted again; None if it is finished with."""
    last = tries[-1]
    if last.outcome == "accepted":
        return None
    if unknowns := [attempt for attempt in tries if attempt.outcome == "unknown"]:
        doubt = unknowns[-1]
        verdicts = set(doubt.resolutions.split())
        if verdicts & TAKEN or verdicts == {"dismissed"} or (history.intent.opened_at or 0) > doubt.started_at:
            return None
        if doubt.ordered and all(attempt.replay for attempt in tries if attempt.id > doubt.id):
            return now
    return None if last.reason in ENDS_THE_MAIL else _after_failure(tries, rules, now)


def _after_failure(tries: list[Row], rules: Rules, now: int) -> int:
    def held_all_mail(attempt: Row) -> bool:
        return attempt.reason in STOPS_ALL_MAIL or attempt.reason == Reason.RATE

    last = tries[-1]
    if held_all_mail(last):
        return now  # the whole run pauses instead
    streak = takewhile(lambda attempt: "resubmitted" not in attempt.resolutions, reversed(tries))
    failures = sum(not held_all_mail(attempt) for attempt in streak)
    if last.reason == Reason.POLICY and failures <= 3 and last.lease_id != rules.lease_id:
        return now  # the owner may have put it right since that run
    return int(last.ended_at) + doubling(failures, 15 * SECOND, 15 * MINUTE)


def _under_caps(history: History, action: Action, at: int, mail: int) -> Step:
    if history.intent.token_hash is None:
        return Step(action, at, mail)
    caps = [(MAILS_PER_HOUR, HOUR)]
    if history.intent.purpose == "verify":
        caps.append((UNCONFIRMED_MAILS_PER_DAY, DAY))
    sent = history.link_mails
    free_at = max([sent[-most] + period for most, period in caps if len(sent) >= most], default=0)
    return Step(action, max(at, free_at), mail, counts=True, limited=free_at > at)
