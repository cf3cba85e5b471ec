"""What every transport takes, gives and promises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple, Self

from shopdoor.settings import Settings

_ASK_PROVIDER = "If it lasts, look at your provider's status page or ask them."
_TLS_MODE = "Match SMTP_SECURITY to the port: tls for 465, starttls for 587."
_HOST = "Check SMTP_HOST and SMTP_PORT, and that the mail server is running."
_PORTS = "Many VM hosts block ports 25, 465 and 587. Ask yours to open it, or use the resend or postmark transport."
_NAME = "Set SMTP_HOST to the name on the certificate, as your provider gives it, and check this machine's date."
_CREDENTIALS = "Check SMTP_USER and SMTP_PASSWORD, or API_KEY."
_MECHANISM = "Check SMTP_SECURITY, since many offer it only once encrypted, and that your provider allows it."
_VERIFY = "Check that your provider has verified MAIL_FROM, and that SMTP_USER may send through it."
_ACCOUNT = "Ask your provider whether the account is suspended or over its quota, and whether MAIL_FROM is verified."
_ADDRESS = "Check the spelling of the address, and that your provider has not blocked it after a bounce."
_RATE = "If it lasts, ask your provider whether it has trouble, or for a higher rate."
_RELAY = "No password will work. Send through a relay instead: docs/providers.md lists some."
_LOG = "Check POSTFIX_LOG, and that Shopdoor's user may read it and its rotated copy (on Debian, group adm)."


class Reason(StrEnum):
    """The stored name; what happened, as a clause in an owner's words; and the remedy."""

    # No connection, so no attempt
    DNS = "dns", "the mail server's name cannot be found", "Check the spelling of SMTP_HOST or API_URL."
    REFUSED = "refused", "the connection was refused (the mail server is down, or the port is wrong or blocked)", _HOST
    BLOCKED = "blocked", "the port does not answer, so it is probably blocked", _PORTS
    SILENT = "silent", "the mail server says nothing, as when the port expects TLS from the start", _TLS_MODE
    GREETING = "greeting", "the mail server turned the connection away", _HOST
    TLS = "tls", "the port does not speak TLS from the start, or the TLS handshake failed", _TLS_MODE
    NO_STARTTLS = "no_starttls", "the mail server does not offer STARTTLS, which Shopdoor insists on", _TLS_MODE
    CERTIFICATE = "certificate", "the mail server's certificate is expired, untrusted or for another name", _NAME
    LOGIN_BUSY = "login_busy", "the mail server cannot check logins just now, so the password may well be right"
    NO_MECHANISM = "no_mechanism", "the mail server offers no login by password (PLAIN or LOGIN)", _MECHANISM
    # Not sent, and no mail can be until the shop's set-up changes
    LOGIN = "login", "the login was refused: the password or key is wrong or missing", _CREDENTIALS
    PASSWORDS_OFF = "passwords_off", "Microsoft 365 has turned off passwords for sending by SMTP", _RELAY
    SENDER = "sender", "the shop's sender address was refused", _VERIFY
    QUOTA = "quota", "the provider's quota is used up, or sending is barred", "Look at your plan with the provider."
    MAINTENANCE = "maintenance", "the provider is down for maintenance"
    POLICY = "policy", "the mail server refuses the shop's mail, whoever it is for", _ACCOUNT
    # Not sent, perhaps for this mail alone
    REJECTED = "rejected", "the mail server refused the message itself", _ACCOUNT
    DECLINED = "barred", "the mail server refuses this address", _ADDRESS
    MAILBOX_FULL = "mailbox_full", "the mailbox is full", "Ask the customer to make room."
    RATE = "rate", "the mail server is deferring mail, as it does to slow a sender down", _RATE
    RECONNECT = "reconnect", "the mail server deferred it, perhaps because it takes only so many on a connection"
    BUSY = "busy", "the mail server asked us to try this address later", "It is usually greylisting, which passes."
    CUT = "cut", "the connection failed before any mail was handed over"
    LATE = "late", "the sender ran out of time before the mail was handed over"
    RECIPIENT = "recipient", "the address does not exist or cannot take mail", _ADDRESS
    CONFLICT = "conflict", "the provider already has an earlier version of this mail"
    # Unknown
    TIMEOUT = "timeout", "the answer did not come in time"
    DROPPED = "dropped", "the connection dropped before the answer"
    GARBLED = "garbled", "the answer made no sense"
    ERROR = "error", "the provider, or the sender itself, reported an error"
    CRASH = "crash", "the sender stopped before it had noted the answer"
    # No look-up
    LOG = "log", "the Postfix log cannot be read", _LOG

    def __new__(cls, name: str, *_: str) -> Self:
        reason = str.__new__(cls, name)
        reason._value_ = name
        return reason

    def __init__(self, _: str, what: str = "", remedy: str = _ASK_PROVIDER) -> None:
        self.what, self.remedy = what, remedy


DeliveryStatus = Literal["passed_on", "deferred", "bounced"]
BounceCategory = Literal["address", "mailbox_full", "blocked", "unreachable", "other"]


class Bounce(NamedTuple):
    what: str
    remedy: str


_USE_RELAY = "Or send through a mail provider."
BOUNCES = {
    "address": Bounce("the address does not exist", _ADDRESS),
    "mailbox_full": Bounce(Reason.MAILBOX_FULL.what, Reason.MAILBOX_FULL.remedy),
    "blocked": Bounce("the next server distrusts yours", f"Check SPF, DKIM and DMARC. {_USE_RELAY}"),
    "unreachable": Bounce("the next server could not be reached", f"Ask your VM host to open port 25. {_USE_RELAY}"),
    "other": Bounce("the next server did not take it", "Your provider's or your mail server's log gives the reason."),
}


class Mail(NamedTuple):
    key: str  # the idempotency key, and the left part of the Message-ID
    date: datetime
    sender_name: str
    sender: str
    reply_to: str
    recipient: str
    subject: str
    text: str
    html: str
    logo: bytes | None = None  # a PNG inside the mail, which the HTML part shows as `cid:logo`

    @property
    def headers(self) -> dict[str, str]:
        return {"Message-ID": message_id(self.key, self.sender), "Auto-Submitted": "auto-generated"}


def message_id(key: str, sender: str) -> str:
    return f"<{key}@{sender.rpartition('@')[2]}>"


class Result(NamedTuple):
    """`not_sent` needs proof from the transport's contract, and `accepted` an acknowledgement."""

    outcome: Literal["accepted", "not_sent", "unknown"]
    reason: Reason | None = None
    code: int | None = None
    correlation: str | None = None
    retry_after: int = 0
    at_recipient: bool = False  # a reply to RCPT, which may be about the recipient or about the shop


class Question(NamedTuple):
    """Did the transport take this attempt, or what became of it?"""

    attempt_id: int
    key: str
    started_at: int
    ended_at: int
    correlation: str | None = None


class Answer(NamedTuple):
    attempt_id: int
    evidence: Literal["found", "absent"]  # a miss is no evidence, and gets no answer
    correlation: str | None = None


class DeliveryReport(NamedTuple):
    attempt_id: int
    status: DeliveryStatus
    category: BounceCategory | None = None
    code: str | None = None


class Unavailable(Exception):
    """Connecting or looking up failed. No mail was submitted."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Session(ABC):
    """One open connection, used by one thread at a time."""

    @abstractmethod
    def submit(self, mail: Mail, attempt_id: int, may_finish: Callable[[], bool]) -> Result:
        """Ask `may_finish` just before the write that cannot be taken back."""

    @abstractmethod
    def offer(self, recipient: str) -> Result | None:
        """Go as far towards a mail as is possible without sending one. Return the refusal, if any."""

    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def close(self) -> None:
        """Never raises: what was accepted stays accepted."""


class Transport(ABC):
    replay_window = 0  # for this long, repeating a request under its key cannot duplicate
    lookup_batch = 0  # how many questions look_up takes at once; 0 if there is nothing to ask
    reports_delivery = False
    unseen_by_check = frozenset([Reason.QUOTA])  # refusals of the shop that only a real mail meets
    keeps_message_id = False  # so that the owner can search the provider's log for it

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.timeout = 30.0  # seconds for each wait before the mail is written

    @abstractmethod
    def connect(self) -> Session:
        """Raises Unavailable."""

    def replay_identity(self, mail: Mail) -> str:
        """All that must be unchanged for a second request to be a replay."""
        return ""

    def look_up(self, questions: Sequence[Question]) -> Iterator[Answer]:
        """Raises Unavailable."""
        return iter(())

    def delivery_reports(self, questions: Sequence[Question]) -> Iterator[DeliveryReport]:
        """The latest that is known of mail that it accepted. Raises Unavailable."""
        return iter(())
