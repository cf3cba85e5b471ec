"""What every transport takes, gives and promises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from shopdoor.outbox.rows import BounceCategory, DeliveryStatus
from shopdoor.reasons import Reason
from shopdoor.settings import Settings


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
