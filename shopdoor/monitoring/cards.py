"""One card for each mail, of recorded facts only. templates/admin/card.html puts them into words."""

from itertools import groupby
from typing import Literal, NamedTuple

from shopdoor import audit
from shopdoor.accounts import customers
from shopdoor.accounts.rows import Account
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.monitoring.outlook import Outlook
from shopdoor.outbox import attempts, deliveries, intents, resolutions
from shopdoor.outbox.deliveries import Delivery
from shopdoor.outbox.history import load_history
from shopdoor.outbox.rows import Attempt, Intent
from shopdoor.transports import transport_for
from shopdoor.transports.contract import message_id

MOST_INTENTS = 25
_REQUESTS = "'signup_asked', 'reset_asked', 'ask_ignored', 'move_asked', 'link_sent', 'recovery_asked'"


class Try(NamedTuple):
    attempt: Attempt
    evidence: list[resolutions.Resolution]
    delivery: Delivery | None

    @property
    def taken(self) -> bool:
        return self.attempt.was_taken

    @property
    def may_have_left(self) -> bool:
        return self.taken or (self.attempt.outcome != "not_sent" and "absent" not in self.attempt.resolutions)

    @property
    def bounced(self) -> bool:
        return self.delivery is not None and self.delivery.status == "bounced"


class Card(NamedTuple):
    intent: Intent
    mail: int
    account: Account | None  # None once it is removed
    whose_address: Literal["present", "former", "new"]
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
            if each.may_have_left and not (each.attempt.replay and copies):
                copies.append(each)
            elif each.taken:
                copies[-1] = each
        return copies

    @property
    def state(self) -> Literal["accepted", "unknown", "bounced", "not_sent"]:
        """The best that is known of any copy."""
        unbounced = [each for each in self.copies if not each.bounced]
        if unbounced:
            return "accepted" if any(each.taken for each in unbounced) else "unknown"
        return "bounced" if self.copies else "not_sent"


def of_intent(tx: Tx, home: Home, intent: Intent, outlook: Outlook) -> list[Card]:
    """Oldest first. A request that no try has served has a card too."""
    history, account = load_history(tx, intent), customers.by_id(tx, intent.account_id)
    evidence, reports = resolutions.of_intent(tx, intent.id), deliveries.of_intent(tx, intent.id)
    mails = {mail: list(tries) for mail, tries in groupby(history.attempts, lambda attempt: attempt.mail)}
    if outlook.owes_new_mail(history):
        mails[max(mails, default=0) + 1] = []
    asked = f"account_id = :account AND intent_id = :intent AND +event IN ({_REQUESTS})"
    unserved = audit.select(tx, asked, 1000, account=intent.account_id, intent=intent.id)[::-1]
    whose, address = _address(tx, home, intent, account)
    searchable = transport_for(home.settings).keeps_message_id
    cards: list[Card] = []
    for mail, tried in mails.items():
        is_last = mail == max(mails)
        served_at = max((attempt.started_at for attempt in tried if not attempt.replay), default=0)
        requests = [each for each in unserved if is_last or each.at <= served_at]
        unserved = [each for each in unserved if not is_last and each.at > served_at]
        tries = [
            Try(
                attempt,
                [each for each in evidence if each.attempt_id == attempt.id],
                next((each for each in reports if each.attempt_id == attempt.id), None),
            )
            for attempt in tried
        ]
        mail_id = message_id(intent.mail_key(mail), home.settings.mail_from) if searchable and tried else None
        is_open = is_last or any(attempt.is_unsettled for attempt in tried)
        then = outlook.of(history) if is_open else "This mail is not tried again."
        cards.append(Card(intent, mail, account, whose, address, requests, tries, mail_id, then))
    return cards


def _address(
    tx: Tx, home: Home, intent: Intent, account: Account | None
) -> tuple[Literal["present", "former", "new"], str | None]:
    payload = intents.unseal(tx, home.keys, intent)
    recipient = payload.recipient if payload else None
    is_move = intent.purpose.to_new_address
    if is_move and intent.state != "used":
        return "new", recipient
    if intents.address_changes_since(tx, intent) > is_move:  # a used link made the first of them
        return "former", recipient
    return "present", account.email if account else None


def of_account(tx: Tx, home: Home, account_id: int) -> list[Card]:
    """Newest first."""
    outlook, latest = Outlook(tx, home.settings), intents.of_account(tx, account_id, MOST_INTENTS, mailed_only=False)
    cards = [card for intent in latest for card in of_intent(tx, home, intent, outlook)]
    return sorted(cards, key=lambda card: (card.at, card.intent.id, card.mail), reverse=True)


def of_unknowns(tx: Tx, home: Home, limit: int, offset: int) -> tuple[list[Card], bool]:
    """The mails with an unknown attempt, the unsettled first and then the newest; and whether there are more."""
    outlook, found = Outlook(tx, home.settings), attempts.unknowns(tx, limit + 1, offset)
    mails = dict.fromkeys((attempt.intent_id, attempt.mail) for attempt in found[:limit])
    cards = [
        card
        for intent_id, mail in mails
        for card in of_intent(tx, home, intents.by_id(tx, intent_id), outlook)
        if card.mail == mail
    ]
    return cards, len(found) > limit


def latest_repeated(cards: list[Card]) -> tuple[Intent, int] | None:
    """The newest link or notice of which several copies may have arrived, and how many at most."""
    for intent in dict.fromkeys(card.intent for card in cards):
        copies = sum(not each.bounced for card in cards if card.intent == intent for each in card.copies)
        if copies > 1:
            return intent, copies
    return None
