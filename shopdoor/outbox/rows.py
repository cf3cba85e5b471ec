"""The kinds of mail, and the outbox's rows. schema.sql explains their columns."""

import hashlib
from enum import StrEnum
from typing import Literal, Self

from msgspec import Struct

from shopdoor.clock import DAY, SECOND
from shopdoor.settings import Settings
from shopdoor.transports.contract import Reason

# Priorities. The lowest goes first, and SIGNUP mail waits its turn under the shop's hourly cap.
URGENT, NORMAL, SIGNUP = 0, 1, 2


class Purpose(StrEnum):
    # Stored name and template; label for admins; priority; the setting for its link's lifetime, if it has a link.
    VERIFY = "verify", "Signup confirmation", SIGNUP, "verify_lifetime"
    RESET = "reset", "Password reset", URGENT, "reset_lifetime"
    ADDRESS_CHANGE = "move", "New address confirmation", URGENT, "verify_lifetime"
    RECOVERY = "recovery", "Move to a new address by an admin", URGENT, "verify_lifetime"
    PASSWORD_NOTICE = "password_notice", "Notice of a changed password", NORMAL, None
    ADDRESS_NOTICE = "move_notice", "Notice of a changed address", NORMAL, None

    def __new__(cls, name: str, *_: object) -> Self:
        purpose = str.__new__(cls, name)
        purpose._value_ = name
        return purpose

    def __init__(self, _: str, label: str, priority: int, lifetime: str | None) -> None:
        self.label, self.priority = label, priority
        self.has_link, self._lifetime_setting = lifetime is not None, lifetime

    @property
    def to_new_address(self) -> bool:
        """Any other mail goes to the address that the account had when it was asked for."""
        return self in (Purpose.ADDRESS_CHANGE, Purpose.RECOVERY)

    def lifetime(self, settings: Settings) -> int:
        return int(getattr(settings, self._lifetime_setting)) * SECOND if self._lifetime_setting else DAY


Outcome = Literal["submitting", "accepted", "not_sent", "unknown"]
# A link that may be in somebody's inbox works until the time that its mail stated, even if it has been replaced.
LINK_STATES = ("active", "superseded", "unreadable")


class Intent(Struct, frozen=True):
    id: int
    account_id: int | None
    purpose: Purpose
    generation: int
    token_hash: bytes | None
    state: Literal["active", "used", "expired", "unsent", "superseded", "revoked", "unreadable", "done"]
    mailed: bool
    priority: int
    due_at: int | None
    created_at: int
    asked_at: int
    expires_at: int
    opened_at: int | None
    closed_at: int | None
    resend_at: int | None
    language: str | None

    def link_works(self, now: int) -> bool:
        return self.state in LINK_STATES and self.expires_at > now >= self.created_at - DAY

    def start_time(self, now: int) -> int:
        """Of an attempt: never before the request that it serves or an earlier opening, if the clock has slipped."""
        return max(now, self.asked_at, self.opened_at or 0)

    def in_time(self, earliest: int, wanted: int) -> int:
        """A wait ends early where the last tenth of the link's life begins, so that its mail can still be used."""
        last_call = self.expires_at - (self.expires_at - self.created_at) // 10
        return min(wanted, last_call) if earliest <= last_call else wanted

    def mail_key(self, mail: int) -> str:
        """The idempotency key and Message-ID of a mail. It is derived, so all the mail's attempts have the same."""
        identity = f"{self.id} {self.created_at} {mail} ".encode() + (self.token_hash or b"")
        return hashlib.sha256(identity).hexdigest()[:32]


class Attempt(Struct, frozen=True):
    id: int
    intent_id: int
    mail: int
    lease_id: int
    replay: bool
    fingerprint: bytes | None
    started_at: int
    ended_at: int  # the same as started_at while it is submitting
    outcome: Outcome
    reason: Reason | None
    code: int | None
    correlation: str | None  # the transport's id for it, from the acknowledgement or from later evidence
    language: str | None
    resolution_kinds: str
    resubmitted_by_admin: bool

    @property
    def resolutions(self) -> list[str]:
        return self.resolution_kinds.split()

    @property
    def is_unsettled(self) -> bool:
        return self.outcome == "unknown" and not self.resolution_kinds

    @property
    def was_taken(self) -> bool:
        """By the mail server, on its own word."""
        return self.outcome == "accepted" or bool({"found", "replayed"} & set(self.resolutions))

    @property
    def may_have_left(self) -> bool:
        return self.was_taken or (self.outcome != "not_sent" and "absent" not in self.resolutions)

    @property
    def got_through(self) -> bool:
        return self.was_taken or bool({"link_opened", "link_used"} & set(self.resolutions))
