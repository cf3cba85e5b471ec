"""One card for each mail, of recorded facts only. templates/admin/card.html puts them into words."""

from itertools import groupby
from typing import Literal, NamedTuple

from shopdoor import audit
from shopdoor.accounts import customers
from shopdoor.accounts.rows import Account
from shopdoor.clock import Times
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.monitoring.alerts import Status
from shopdoor.outbox import attempts, intents, leases
from shopdoor.outbox.attempts import Delivery
from shopdoor.outbox.plan import Action, History, Step, expected_step, load_history, requested_at
from shopdoor.outbox.rows import Attempt, Intent, Purpose
from shopdoor.transports.contract import message_id

MOST_INTENTS = 25
_REQUESTS = "'signup_asked', 'reset_asked', 'ask_ignored', 'move_asked', 'link_sent', 'recovery_asked'"
Whose = Literal["present", "former", "new", "taken"]  # the last is a new address that another customer has by now
_NOT_AGAIN = "This mail is not tried again."
_NEXT = {
    Action.NEW_MAIL: "A new mail is due {}.",
    Action.RETRY: "Another try is due {}.",
    Action.REPLAY: "Another try is due {}, in a form that the provider will not send twice.",
    Action.RESUBMIT: "Another try is due {}, unless something shows first that the mail got through.",
    Action.HOLD: "It is held: it goes again only if the customer asks again or an admin sends it.",
    Action.IN_FLIGHT: "That depends on the answer to the last try.",
    Action.NOTHING: "Nothing more is sent unless it is asked for again.",
}
_NEVER_MAILED = {Purpose.VERIFY: "the address had no account", Purpose.RESET: "the account was disabled"}


class Try(NamedTuple):
    attempt: Attempt
    evidence: list[attempts.Resolution]
    delivery: Delivery | None

    @property
    def bounced(self) -> bool:
        return self.delivery is not None and self.delivery.status == "bounced"


class Card(NamedTuple):
    intent: Intent
    mail: int
    account: Account | None  # None once it is removed
    whose_address: Whose
    address: str | None  # only the present one is kept once an intent has closed
    requests: list[audit.Entry]
    tries: list[Try]
    message_id: str | None  # if the provider's log has it
    next: str

    @property
    def at(self) -> int:
        return self.tries[0].attempt.started_at if self.tries else self.intent.asked_at

    @property
    def unsettled(self) -> Attempt | None:
        return next((each.attempt for each in self.tries if each.attempt.is_unsettled), None)

    @property
    def grouped_tries(self) -> list[list[Try]]:
        """The tries, each on its own, except that refusals in a row for one reason go together."""

        def kind(each: Try) -> object:
            attempt = each.attempt
            return (attempt.reason, attempt.code, attempt.replay) if attempt.outcome == "not_sent" else attempt.id

        return [list(run) for _, run in groupby(self.tries, kind)]

    @property
    def copies(self) -> list[Try]:
        """The tries that may each have made a copy. A replay stands in for the try that it repeats."""
        copies: list[Try] = []
        for each in self.tries:
            if each.attempt.may_have_left and not (each.attempt.replay and copies):
                copies.append(each)
            elif each.attempt.was_taken:
                copies[-1] = each
        return copies

    @property
    def unbounced(self) -> list[Try]:
        return [each for each in self.copies if not each.bounced]

    @property
    def state(self) -> Literal["accepted", "unknown", "bounced", "not_sent"]:
        """The best that is known of any copy."""
        if self.unbounced:
            return "accepted" if any(each.attempt.was_taken for each in self.unbounced) else "unknown"
        return "bounced" if self.copies else "not_sent"


def of_intent(tx: Tx, status: Status, intent: Intent) -> list[Card]:
    """Oldest first. A request that no try has served has a card too."""
    home, account = status.home, customers.by_id(tx, intent.account_id)
    history, evidence = load_history(tx, home.keys, intent), attempts.resolutions_of(tx, intent.id)
    mails = {mail: list(tries) for mail, tries in groupby(history.attempts, lambda attempt: attempt.mail)}
    if _awaits_new_mail(status, history):
        mails[max(mails, default=0) + 1] = []
    asked = f"account_id = :account AND intent_id = :intent AND +event IN ({_REQUESTS})"
    unserved = audit.select(tx, asked, 1000, account=intent.account_id, intent=intent.id)[::-1]
    whose, address = _address(tx, history, account)
    cards: list[Card] = []
    for mail, tried in mails.items():
        is_last = mail == max(mails)
        served_at = max((attempt.started_at for attempt in tried if not attempt.replay), default=0)
        requests = [each for each in unserved if is_last or each.at <= served_at]
        unserved = unserved[len(requests) :]
        delivery = "SELECT * FROM deliveries WHERE attempt_id = :id"
        tries = [
            Try(each, [fact for fact in evidence if fact.attempt_id == each.id], tx.row(Delivery, delivery, id=each.id))
            for each in tried
        ]
        searchable = tried and status.transport.keeps_message_id
        mail_id = message_id(intent.mail_key(mail), home.settings.mail_from) if searchable else None
        is_open = is_last or any(attempt.is_unsettled for attempt in tried)
        then = _what_next(status, history) if is_open else _NOT_AGAIN
        cards.append(Card(intent, mail, account, whose, address, requests, tries, mail_id, then))
    return cards


def _address(tx: Tx, history: History, account: Account | None) -> tuple[Whose, str | None]:
    intent, recipient = history.intent, history.payload.recipient if history.payload else None
    is_move = intent.purpose.to_new_address
    if is_move and intent.state != "used":
        return "taken" if recipient and customers.is_taken(tx, recipient) else "new", recipient
    if intents.address_changes_since(tx, intent) > is_move:  # a used link made the first of them
        return "former", recipient
    return "present", account.email if account else None


def of_account(tx: Tx, home: Home, account_id: int) -> list[Card]:
    """Newest first."""
    status, latest = Status(tx, home), intents.of_account(tx, account_id, MOST_INTENTS, mailed_only=False)
    cards = [card for intent in latest for card in of_intent(tx, status, intent)]
    return sorted(cards, key=lambda card: (card.at, card.intent.id, card.mail), reverse=True)


def of_unknowns(tx: Tx, home: Home, limit: int, offset: int) -> tuple[list[Card], bool]:
    """The mails with an unknown attempt, the unsettled first and then the newest; and whether there are more."""
    status, found = Status(tx, home), attempts.unknowns(tx, limit + 1, offset)
    mails = dict.fromkeys((intents.by_id(tx, attempt.intent_id), attempt.mail) for attempt in found[:limit])
    cards = [card for intent, mail in mails for card in of_intent(tx, status, intent) if card.mail == mail]
    return cards, len(found) > limit


def _step(status: Status, history: History) -> Step:
    is_active = history.intent.state == "active"
    return expected_step(history, status.rules, status.tx.now) if is_active else Step(Action.EXPIRE)


def _awaits_new_mail(status: Status, history: History) -> bool:
    """Whether the last request waits, or waited in vain, for a mail of its own."""
    action = _step(status, history).action if history.attempts else Action.NEW_MAIL
    return action is Action.NEW_MAIL or (action is Action.EXPIRE and bool(requested_at(history, status.rules)))


def next_for(tx: Tx, home: Home, intent_id: int) -> str:
    return _what_next(Status(tx, home), load_history(tx, home.keys, intents.by_id(tx, intent_id)))


def _what_next(status: Status, history: History) -> str:
    """The sender's own plan, in an owner's words."""
    intent, step, now = history.intent, _step(status, history), status.tx.now
    if not intent.mailed:
        why = _NEVER_MAILED.get(intent.purpose, "another customer had the new address")
        return f"No mail is sent, because {why} when it was asked for."
    if step.action is Action.EXPIRE:
        return "It ended before a mail could go." if _awaits_new_mail(status, history) else _NOT_AGAIN
    if step.action is Action.IN_FLIGHT and history.attempts[-1].lease_id in leases.expired(status.tx):
        return "The sender stopped during the last try. Its next run counts that try as unknown."
    if step.at is None:
        return _NEXT[step.action]
    obstacle = _obstacle(status, intent, step)
    if step.at >= intent.expires_at:
        return f"Its time runs out before it can go{f', because {obstacle}' if obstacle else ''}."
    due = _NEXT[step.action].format("now" if step.at <= now else f"at {Times(now, status.home.settings.zone)(step.at)}")
    return f"{due} It waits because {obstacle}." if obstacle else due


def _obstacle(status: Status, intent: Intent, step: Step) -> str | None:
    template, pause = status.faults.get("template"), status.faults.get("throttle")
    if status.sender_stopped:
        return "the shop's sender is not running"
    if template and template.reason == intent.purpose:
        return "the shop's template for it is broken"
    if step.limited:
        return "this address has had many mails in a short time"
    if status.server_fault:
        return status.server_fault.what
    if pause and pause.at > status.tx.now:
        return "the provider has asked us to pause"
    return "the shop's hourly limit on signup mail is reached" if step.capped else None
