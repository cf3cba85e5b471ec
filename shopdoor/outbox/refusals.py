"""The whole policy on a mail server's "no".

1. Each refused mail backs off on its own. Only proof about its recipient ends it.
2. A refused recipient may be a typo or a suspended shop, so the server is offered a control: an address that it has
   taken before. If it takes that, the trouble is the recipient's, and no other mail is slowed.
3. A throttle brings fewer connections, and a gap between mails. A refusal of the shop brings a pause.
4. The shop is refused while the scheduled check fails, or once three people's mail has been refused after the message.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from msgspec import Struct

from shopdoor.clock import MINUTE, SECOND, doubling
from shopdoor.database import Tx
from shopdoor.outbox.attempts import ACCEPTED
from shopdoor.outbox.rows import Attempt, Intent
from shopdoor.transports.contract import Reason, Result, Session, Transport

ENDS_THE_MAIL = {Reason.RECIPIENT, Reason.CONFLICT}
ABOUT_THE_SHOP = {Reason.LOGIN, Reason.PASSWORDS_OFF, Reason.SENDER, Reason.QUOTA, Reason.MAINTENANCE, Reason.POLICY}
TEMPORARY = {Reason.RATE, Reason.RECONNECT, Reason.CUT}
SEVERAL = 3
GRACE = 5 * MINUTE  # how long something may be late, or refused for now, before it counts
FIRST_WAIT, LONGEST_WAIT = 15 * SECOND, 55 * MINUTE  # at most 35 tries a day
CHECK_EVERY = 4 * MINUTE


def retry_at(intent: Intent, tries: Sequence[Attempt]) -> int:
    """When a mail goes again after these tries. One wait is cut short, so that the link can still be used."""
    failures = takewhile(lambda attempt: "resubmitted" not in attempt.resolutions, reversed(tries))
    ended_at = tries[-1].ended_at
    return intent.in_time(ended_at + FIRST_WAIT, ended_at + doubling(len(list(failures)), FIRST_WAIT, LONGEST_WAIT))


class Controls(NamedTuple):
    """Addresses to offer. It takes only one that is accepted to clear the shop, since any of them can go bad."""

    taken: list[str]  # by the server before; outside the shop's own domain, if there are such
    own: list[str]  # the shop's and its admins', which a server may take while it relays nothing
    is_outside: bool
    is_sure: bool  # they cannot be just one mistyped address

    def judge(self, session: Session, result: Result) -> Result:
        """Give a refusal at the recipient its true reason, before it is recorded."""
        if not result.at_recipient:
            return result
        refused = self._offer(session)
        if refused is None and not (result.reason is Reason.POLICY and self.is_outside):
            return result
        if refused in (None, Reason.CUT, Reason.DECLINED):  # nothing is proved against the shop or the address
            return result if result.reason is Reason.BUSY else result._replace(reason=Reason.DECLINED)
        return result._replace(reason=Reason.POLICY if refused is Reason.RECIPIENT else refused)

    def check(self, session: Session) -> Reason | None:
        """Why the server would refuse a mail now. The shop's own address need not be a mailbox."""
        refused = self._offer(session)
        return None if refused in (Reason.DECLINED, Reason.RECIPIENT) else refused

    def _offer(self, session: Session) -> Reason | None:
        """None if one is taken. DECLINED if only an unsure one is refused; RECIPIENT if only the shop's own exist."""
        refused = None
        for group in filter(None, (self.taken, self.own)):
            earlier = refused
            for address in group:
                if not (answer := session.offer(address)):
                    return None if earlier in (None, Reason.BUSY) else Reason.DECLINED
                if not answer.at_recipient:
                    return answer.reason
                refused = answer.reason
            if refused is Reason.POLICY or (refused is not Reason.BUSY and self.is_sure):
                return Reason.POLICY
            if refused is Reason.BUSY and (group is self.own or len(set(map(_domain, group))) > 1):
                session.close()  # the limit may be on this connection
                return Reason.RATE
        return Reason.POLICY if self.taken else Reason.RECIPIENT


def _domain(address: str) -> str:
    return address.partition("@")[2].lower()


def load_controls(tx: Tx, mail_from: str) -> Controls:
    """Up to three, at different domains if possible. No visitor can choose them all."""
    first = tx.column("SELECT email FROM (SELECT * FROM accounts ORDER BY id LIMIT 1000) WHERE email_verified LIMIT 9")
    latest = tx.column(
        f"""SELECT email FROM (SELECT intent_id FROM attempts WHERE {ACCEPTED} ORDER BY started_at DESC LIMIT 50)
            JOIN intents ON intents.id = intent_id JOIN accounts ON accounts.id = account_id
            WHERE purpose IN ('verify', 'reset')"""
    )
    known = [each for each in dict.fromkeys(first[:1] + latest + first) if each != mail_from]
    outside = [each for each in known if _domain(each) != _domain(mail_from)]
    one_a_domain = {_domain(each): each for each in reversed(outside)}.values()
    taken = sorted(outside or known, key=lambda each: each not in one_a_domain)[:SEVERAL]
    admins = tx.column("SELECT email FROM admins WHERE password_hash NOT NULL")
    return Controls(taken, [mail_from, *admins], bool(outside), len(taken) > 1 or any(each in first for each in taken))


def check_is_due(tx: Tx, *, new_run: bool) -> bool:
    """Sooner after a fault or a request. A stranger's counts as a customer's, or /health would tell them apart."""
    checked_at = tx.marker("server_checked") or 0
    if not checked_at <= tx.now < checked_at + CHECK_EVERY:
        return True
    asked = "SELECT 1 FROM (SELECT * FROM audit ORDER BY id DESC LIMIT 200) WHERE intent_id NOT NULL AND at >= :at"
    return (new_run or tx.now >= checked_at + MINUTE) and bool("server" in faults(tx) or tx.value(asked, at=checked_at))


def record_check(tx: Tx, refused: Reason | None) -> None:
    tx.set_marker("server_checked", tx.now)
    if earlier := faults(tx).get("server"):
        tx.set_marker("server_failed", tx.now)
    set_fault(tx, "server", refused, earlier.at if earlier else None)


def shops_trouble(tx: Tx, transport: Transport, accepted: Attempt | None, since: list[Attempt]) -> Reason | None:
    """Why no mail can leave, given the last accepted attempt and those of waiting mail since then, the newest first."""
    fault, accepted_at = faults(tx).get("server"), accepted.ended_at if accepted else 0
    if fault and (fault.reason not in TEMPORARY or max(fault.at, accepted_at) < tx.now - GRACE):
        return Reason(fault.reason)
    explained = tx.marker("server_failed") or 0  # by a fault that a check saw, and that may be over
    since = [each for each in since if each.ended_at >= explained]
    # What a check can see is left to it, so that a customer's mail gives nothing away: unless checks keep missing it.
    unseen = transport.unseen_by_check | ({Reason.POLICY} if accepted is None else set())
    stated = [each for each in since if each.reason in ABOUT_THE_SHOP]
    if stated and (stated[0].reason in unseen or stated[0].ended_at > stated[-1].ended_at + GRACE):
        return stated[0].reason
    late = [each for each in since if each.reason in TEMPORARY and each.ended_at < tx.now - GRACE]
    refused = [each for each in since if each.reason is Reason.REJECTED] + late
    return refused[0].reason if len({each.intent_id for each in refused}) >= SEVERAL else None


class Throttle:
    """How hard one run may press the server. Its times are from a monotonic clock."""

    FIRST_GAP, LONGEST_GAP = 25, 4 * SECOND

    def __init__(self, connections: int) -> None:
        self.most = self._connections = connections  # the first is what the server lets in
        self._gap = 0.0
        self._next_at = self._widened_at = self.paused_until = 0
        self._failures = 0  # in a row

    def connections(self) -> int:
        """One after a failure, so that an outage or a wrong password costs a single try."""
        return 1 if self._failures else min(self._connections, self.most)

    def wait(self, now: int) -> int:
        return max(self._next_at, self.paused_until, now) - now

    def slots(self, now: int, free: int) -> int:
        """How many of the free connections may take a mail now."""
        return 0 if self.wait(now) else min(free, 1) if self._gap else free

    def claimed(self, now: int) -> None:
        self._next_at = now + round(self._gap)

    def start_slowly(self, now: int, pause: int) -> None:
        """An earlier run was throttled, and its refused mail would meet the same again."""
        self._gap, self._connections = SECOND, 1
        self.paused_until = now + pause

    def pause(self, now: int, least: int = 0) -> None:
        self._failures += now >= self.paused_until
        self.paused_until = max(self.paused_until, now + (least or doubling(self._failures, 2 * SECOND, MINUTE)))

    def note(self, now: int, began: int, result: Result) -> None:
        """A throttle widens the gap and halves the connections. Each accepted mail narrows the gap a little."""
        if result.outcome == "accepted":
            self._failures, self._connections = 0, self._connections + (not self._gap)
            self._gap = self._gap * 0.9 if self._gap > 10 else 0
        elif result.reason in ABOUT_THE_SHOP:
            self.pause(now)
        elif result.reason in (Reason.RATE, Reason.REJECTED) or (result.reason is Reason.RECONNECT and self._gap):
            if self._gap == self.LONGEST_GAP or result.retry_after > MINUTE:
                self.pause(now, result.retry_after)
            elif began >= self._widened_at:  # mails that were already on their way tell nothing new
                self._gap = min(max(1.5 * self._gap, self.FIRST_GAP), self.LONGEST_GAP)
                self._connections, self._widened_at = max(self.connections() // 2, 1), now
            self._next_at = max(self._next_at, now + max(round(self._gap), result.retry_after))


Source = Literal["server", "throttle", "lookup", "template"]


class Fault(Struct, frozen=True):
    """What the sender cannot do at present. The alerts read these rows."""

    source: Source
    reason: str
    at: int


def set_fault(tx: Tx, source: Source, reason: str | None, at: int | None = None) -> None:
    """With no reason, clear it."""
    tx.run("DELETE FROM faults WHERE source = :source", source=source)
    if reason:
        tx.run("INSERT INTO faults VALUES (:source, :reason, :at)", source=source, reason=reason, at=at or tx.now)


def faults(tx: Tx) -> dict[Source, Fault]:
    return {fault.source: fault for fault in tx.rows(Fault, "SELECT * FROM faults")}
