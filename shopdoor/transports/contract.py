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
    SENDER = "sender", "the shop's sender address was refused", _VERIFY
    QUOTA = "quota", "the provider's quota is used up, or sending is barred", "Look at your plan with the provider."
    MAINTENANCE = "maintenance", "the provider is down for maintenance"
    # Not sent, perhaps for this mail alone
    POLICY = "policy", "the mail server refused it, and the cause may be the shop's account there", _ACCOUNT
    BARRED = "barred", "the mail server refuses this mail, though it takes others"
    RATE = "rate", "the mail server is putting mail off, as it does to slow a sender down", _RATE
    RECONNECT = "reconnect", "the mail server put it off, perhaps because it takes only so many mails on a connection"
    BUSY = "busy", "the mail server asked us to try later"
    CUT = "cut", "the connection broke before the mail was handed over"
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


STOPS_ALL_MAIL = {Reason.LOGIN, Reason.SENDER, Reason.QUOTA, Reason.MAINTENANCE}
ENDS_THE_MAIL = {Reason.RECIPIENT, Reason.CONFLICT}


DeliveryStatus = Literal["passed_on", "deferred", "bounced"]
BounceCategory = Literal["address", "mailbox_full", "blocked", "unreachable", "other"]


class Logo(NamedTuple):
    """An image that travels inside the mail, where the HTML part shows it as `cid:logo`."""

    content: bytes
    subtype: str  # png, jpeg or gif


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
    logo: Logo | None = None

    @property
    def message_id(self) -> str:
        return message_id(self.key, self.sender)

    @property
    def headers(self) -> dict[str, str]:
        return {"Message-ID": self.message_id, "Auto-Submitted": "auto-generated"}


def message_id(key: str, sender: str) -> str:
    return f"<{key}@{sender.rpartition('@')[2]}>"


class Result(NamedTuple):
    """`not_sent` needs proof from the transport's contract, and `accepted` an acknowledgement."""

    outcome: Literal["accepted", "not_sent", "unknown"]
    reason: Reason | None = None
    code: int | None = None
    correlation: str | None = None
    retry_after: int = 0
    about_recipient: bool = False  # a temporary refusal that is no throttle, such as greylisting


class Question(NamedTuple):
    """Did the transport take this attempt, or what became of it?"""

    attempt_id: int
    key: str
    started_at: int
    ended_at: int
    correlation: str | None = None


class Answer(NamedTuple):
    attempt_id: int
    evidence: Literal["found", "absent"] | None  # a miss is no evidence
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


Progress = Callable[[str], None]


class Session(ABC):
    """One open connection, used by one thread at a time."""

    @abstractmethod
    def submit(self, mail: Mail, attempt_id: int, may_finish: Callable[[], bool]) -> Result:
        """Ask `may_finish` just before the write that cannot be taken back."""

    @abstractmethod
    def check(self, passed: Progress) -> None:
        """Go as far as is possible without sending a mail. Raises Unavailable."""

    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def close(self) -> None:
        """Never raises: what was accepted stays accepted."""


class Transport(ABC):
    replay_window = 0  # for this long, repeating a request under its key cannot duplicate
    lookup_batch = 0  # how many questions look_up takes at once; 0 if there is nothing to ask
    reports_delivery = False
    keeps_message_id = False  # so that the owner can search the provider's log for it

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.timeout = 30.0  # seconds for each wait before the mail is written

    @abstractmethod
    def connect(self, passed: Progress = lambda step: None) -> Session:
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
