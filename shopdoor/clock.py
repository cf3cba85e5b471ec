"""Time is whole milliseconds since 1970, read from a clock that is passed in."""

import time
from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import NamedTuple

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


Clock = Callable[[], int]


def system_clock() -> int:
    return int(time.time() * SECOND)


def monotonic() -> int:
    """For the waits within one process, which a change of the date must not disturb."""
    return int(time.monotonic() * SECOND)


def local(at: int, zone: tzinfo | None) -> datetime:
    """With no zone, the system's."""
    return datetime.fromtimestamp(at / SECOND, zone).astimezone(zone)


def iso(at: int, zone: tzinfo | None) -> str:
    return local(at, zone).isoformat(timespec="seconds")


def doubling(times: int, first: int, most: int) -> int:
    """The wait after something has happened `times` times in a row."""
    return min(first << min(max(times - 1, 0), 20), most)


class Times(NamedTuple):
    """Spells a moment for someone reading now: the date only if it is not today."""

    now: int
    zone: tzinfo | None

    def __call__(self, at: int | None, seconds: bool = False) -> str:
        moment = local(at or self.now, self.zone)
        time = f"{moment:%H:%M:%S}" if seconds else f"{moment:%H:%M}"
        today = local(self.now, self.zone)
        if moment.date() == today.date():
            return time
        return f"{time} on {moment.day} {moment:%b}" + (f" {moment.year}" if moment.year != today.year else "")
