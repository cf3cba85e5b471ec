"""Every kind of mail. A new kind takes an entry here, `templates/mail/NAME.txt`, and a migration that allows NAME."""

from enum import StrEnum
from typing import NamedTuple, Self

from shopdoor.clock import DAY, HOUR, SECOND
from shopdoor.settings import Settings

# Priorities. The lowest goes first, and SIGNUP mail waits for room under the shop's hourly cap.
URGENT, NORMAL, SIGNUP = 0, 1, 2


class Cap(NamedTuple):
    """Mail waits while its account has had this many mails with a link, of any purpose, within the period."""

    mails: int
    period: int
    per: str


HOURLY, DAILY = Cap(3, HOUR, "an hour"), Cap(6, DAY, "a day")


class Purpose(StrEnum):
    # Stored name and template; label for admins; priority; the setting for its link's lifetime, if it has a link; caps.
    VERIFY = "verify", "Signup confirmation", SIGNUP, "verify_lifetime", (HOURLY, DAILY)
    RESET = "reset", "Password reset", URGENT, "reset_lifetime", (HOURLY,)
    ADDRESS_CHANGE = "move", "New address confirmation", URGENT, "verify_lifetime", (HOURLY,)
    RECOVERY = "recovery", "Move to a new address by an admin", URGENT, "verify_lifetime", (HOURLY,)
    PASSWORD_NOTICE = "password_notice", "Notice of a changed password", NORMAL, None, ()
    ADDRESS_NOTICE = "move_notice", "Notice of a changed address", NORMAL, None, ()

    def __new__(cls, name: str, *_: object) -> Self:
        purpose = str.__new__(cls, name)
        purpose._value_ = name
        return purpose

    def __init__(self, _: str, label: str, priority: int, lifetime: str | None, caps: tuple[Cap, ...]) -> None:
        self.label, self.priority, self.caps = label, priority, caps
        self.has_link, self._lifetime_setting = lifetime is not None, lifetime

    @property
    def to_new_address(self) -> bool:
        """Any other mail goes to the address that the account had when it was asked for."""
        return self in (Purpose.ADDRESS_CHANGE, Purpose.RECOVERY)

    def lifetime(self, settings: Settings) -> int:
        return int(getattr(settings, self._lifetime_setting)) * SECOND if self._lifetime_setting else DAY
