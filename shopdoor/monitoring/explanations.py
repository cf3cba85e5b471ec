"""The answer to "I never got the mail" and "I got two", in sentences that an owner can pass on."""

from collections.abc import Iterator
from itertools import groupby

from shopdoor import audit
from shopdoor.accounts.rows import Account
from shopdoor.database import Tx
from shopdoor.monitoring.status import Status, current_status
from shopdoor.monitoring.wording import Times
from shopdoor.outbox import intents
from shopdoor.outbox.history import History, load_history
from shopdoor.outbox.purposes import Purpose
from shopdoor.outbox.rows import Attempt, Intent
from shopdoor.reasons import ENDS_THE_MAIL
from shopdoor.sending.plan import Action, expected_step, requested_at
from shopdoor.settings import Settings

_MAILS_TOLD = 3


def summary(tx: Tx, settings: Settings, account: Account | None) -> str:
    times = Times(tx.now, settings.zone)
    if account is None or account.state == "stranger":
        asked = f" A password reset was asked for at {times(account.asked_at)}." if account else ""
        return f"There is no account for this address, so it gets no reset link.{asked} It may be under another one."
    if account.state == "disabled":
        return "This account is disabled, so no links are mailed to it and it cannot sign in."
    sentences = [*_latest_link(tx, settings, account, times), *_unknown_notice(tx, account, times)]
    return " ".join(filter(None, sentences))


def _latest_link(tx: Tx, settings: Settings, account: Account, times: Times) -> Iterator[str]:
    links = [intent for intent in intents.of_account(tx, account.id, 20) if intent.purpose.has_link]
    if not links:
        yield f"No link was asked for in the last {settings.attempt_retention_days} days, so none was mailed."
        return
    intent, status = links[0], current_status(tx, settings)
    history = load_history(tx, intent)
    if intent.purpose is Purpose.ADDRESS_CHANGE:
        yield "The latest link is for a change of address, so its mail is for the new address, not this one."
    if not history.attempts:
        yield f"A {intent.purpose.label.lower()} was asked for at {times(intent.asked_at)}."
    yield from _what_was_sent(history.attempts, times)
    yield _what_was_asked(tx, history, status, times)
    yield outlook(tx, intent, status, times)
    older = links[1] if len(links) > 1 and links[1].purpose == intent.purpose else None
    if older and older.state == "used" and older.closed_at == intent.closed_at:
        yield f"The link in an earlier mail was used at {times(older.closed_at)}, which ended this one."
    else:
        yield _what_became_of_link(intent, history.attempts, times)
        yield _earlier_link(tx, older, times) if older else ""


def _unknown_notice(tx: Tx, account: Account, times: Times) -> Iterator[str]:
    """A notice has no link, but it too can come twice."""
    notice = next((each for each in intents.of_account(tx, account.id, 20) if not each.purpose.has_link), None)
    tries = load_history(tx, notice).attempts if notice else []
    if notice and any(attempt.outcome == "unknown" for attempt in tries):
        yield f"There was also a {notice.purpose.label.lower()}."
        yield from _one_mail(tries, times)


def _by_request(attempts: list[Attempt]) -> list[list[Attempt]]:
    """The tries of each mail. One that never left and was only worded afresh counts with its successor."""
    mails: list[list[Attempt]] = []
    for _, tries in groupby(attempts, lambda attempt: attempt.mail):
        if mails and all(each.outcome == "not_sent" and each.reason not in ENDS_THE_MAIL for each in mails[-1]):
            mails[-1] += tries
        else:
            mails.append(list(tries))
    return mails


def _what_was_sent(attempts: list[Attempt], times: Times) -> Iterator[str]:
    mails = _by_request(attempts)
    for tries in mails[-_MAILS_TOLD:]:
        if tries is not mails[0]:
            yield f"The link was asked for again, so another mail followed at {times(tries[0].started_at)}."
        if tries is mails[0] or [attempt.outcome for attempt in tries] != ["accepted"]:
            yield from _one_mail(tries, times)
    copies = sum(_may_be_a_copy(attempt) for attempt in attempts)
    if copies > 1:
        yield ("Both copies carry the same link." if copies == 2 else f"All {copies} copies carry the same link.")


def _may_be_a_copy(attempt: Attempt) -> bool:
    return attempt.outcome in ("accepted", "unknown") and not attempt.replay and "absent" not in attempt.resolutions


def _one_mail(tries: list[Attempt], times: Times) -> Iterator[str]:
    unknowns = [attempt for attempt in tries if attempt.outcome == "unknown" and not attempt.replay]
    for unknown in unknowns[-2:]:
        which = "the first try" if unknown is tries[0] else "the try"
        later = (each for each in tries if each.id > unknown.id and not each.replay and each.outcome != "not_sent")
        again = next(later, None)
        yield f"The mail server never confirmed {which} at {times(unknown.started_at)}{_sequel(unknown, again, times)}."
    last = tries[-1]
    if last.outcome == "accepted" and not unknowns:
        delay = f"At first {tries[0].reason.what}. " if tries[0].reason else ""
        yield f"{delay}The mail server took the mail at {times(last.ended_at)}."
    elif last.outcome == "not_sent" and last.reason:
        yield f"The try at {times(last.started_at)} was refused, because {last.reason.what}."


def _sequel(unknown: Attempt, again: Attempt | None, times: Times) -> str:
    kinds = unknown.resolutions
    if again:
        sent = f"so {'an admin' if unknown.resubmitted_by_admin else 'we'} sent it again at {times(again.started_at)}"
        return f". That try turned out not to have left, {sent}" if "absent" in kinds else f", {sent}"
    sequels = {
        "found": ", but it turned out to have taken the mail, so we did not send it again",
        "replayed": ". The provider confirmed it when we asked again, and sent just one copy",
        "link_used": ", but the link was used, so the mail did arrive",
        "link_opened": ", but the link was opened, so the mail did arrive",
        "absent": ", and it turned out not to have left",
        "dismissed": ", and an admin chose not to send it again",
    }
    return next((text for kind, text in sequels.items() if kind in kinds), ", so it may or may not have arrived")


def _what_was_asked(tx: Tx, history: History, status: Status, times: Times) -> str:
    intent, attempts = history.intent, history.attempts
    asks = "account_id = :account AND intent_id = :intent"
    asks += " AND +event IN ('signup_asked', 'reset_asked', 'move_asked', 'link_sent')"
    requests = len(audit.select(tx, asks, 1000, account=intent.account_id, intent=intent.id))
    if not attempts or requests <= len(_by_request(attempts)):
        return ""
    often = "twice" if requests == 2 else f"{requests} times"
    asked = f"The link was asked for {often}, last at {times(intent.asked_at)}"
    if not requested_at(history, status.rules):
        return f"{asked}; requests that come close together share one mail."
    return f"{asked}." if intent.state == "active" else f"{asked}, but it ended before another mail could go."


def outlook(tx: Tx, intent: Intent, status: Status, times: Times) -> str:
    """What happens next to an intent, and when; empty if nothing does."""
    if intent.state != "active":
        return ""
    if intent.expires_at <= tx.now:
        return "The link has expired, so nothing more is sent for it."
    step = expected_step(load_history(tx, intent), status.rules, tx.now)
    if step.action is Action.IN_FLIGHT:
        return "It is being handed to the mail server now."
    if step.action is Action.HOLD:
        return "It is held: it goes again only if the customer asks again or an admin sends it."
    if step.at is None:
        return ""
    if step.limited:
        limit = " and ".join(f"{cap.mails} mails {cap.per}" for cap in intent.purpose.caps).replace(
            "mails a day", "a day"
        )
        late = step.at >= intent.expires_at
        after = "so a new link can be asked for at" if late else "so the next one leaves at"
        return f"This address has reached the limit of {limit}, {after} {times(step.at)}."
    if status.sender_stopped:
        return "The mail is waiting because the shop's sender is not running. It leaves once that is back."
    same = "the same link" if intent.token_hash else "the same notice"
    if step.at >= intent.expires_at:
        return "The link expires before it could be sent again."
    if step.at > tx.now:
        if step.action is Action.RETRY or step.action is Action.REPLAY:
            return f"We try again at {times(step.at)}."
        return f"Unless it turns out to have arrived, we send {same} again at {times(step.at)}."
    if step.signup and status.rules.signups_capped:
        return "The mail is waiting its turn, because the shop has reached its hourly limit on signup mail."
    if status.transport_fault:
        return f"The mail is waiting because {status.transport_fault.what}. It leaves once that is put right."
    if status.broken_template == intent.purpose:
        return "The mail is waiting because the shop's template for it is broken. It leaves once that is mended."
    if status.paused_until > tx.now:
        return f"The mail is waiting because the provider has asked us to pause until {times(status.paused_until)}."
    return "The mail leaves in a moment." if step.action is Action.NEW_MAIL else f"We send {same} again in a moment."


def _what_became_of_link(intent: Intent, attempts: list[Attempt], times: Times) -> str:
    if intent.state == "used":
        return f"The link was used at {times(intent.closed_at)}."
    if intent.state in ("revoked", "unreadable"):
        return f"The link was ended at {times(intent.closed_at)}, so a new one must be asked for."
    if intent.state in ("expired", "unsent"):
        unsent = " before it could be mailed" if intent.state == "unsent" else ""
        return f"The link expired at {times(intent.expires_at)}{unsent}, so a new one must be asked for."
    if intent.expires_at <= times.now or not any(map(_may_be_a_copy, attempts)):
        return ""
    if intent.opened_at:
        return f"The link was last opened at {times(intent.opened_at)}, and works until {times(intent.expires_at)}."
    return f"The link works until {times(intent.expires_at)}. If the mail is not in the inbox, look in spam."


def _earlier_link(tx: Tx, older: Intent, times: Times) -> str:
    """Explains two mails whose links differ."""
    sent = [attempt for attempt in load_history(tx, older).attempts if _may_be_a_copy(attempt)]
    if not sent:
        return ""
    works = older.state == "superseded" and older.expires_at > tx.now
    fate = f"works until {times(older.expires_at)}" if works else "no longer works"
    return f"An earlier mail, from {times(sent[-1].started_at)}, has an older link that {fate}."
