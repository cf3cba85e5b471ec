"""Time is whole milliseconds since 1970, read from a clock that is passed in."""

import time
from collections.abc import Callable
from datetime import datetime, tzinfo

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# A clock may step back by this much. A stored time that lies further ahead was written while the clock was wrong.
SLACK = 5 * MINUTE

Clock = Callable[[], int]


def system_clock() -> int:
    return int(time.time() * SECOND)


def monotonic() -> int:
    """For the waits within one process, which a change of the date must not disturb."""
    return int(time.monotonic() * SECOND)


def is_future(at: int, now: int) -> bool:
    return at > now + SLACK


def local(at: int, zone: tzinfo | None) -> datetime:
    """With no zone, the system's."""
    return datetime.fromtimestamp(at / SECOND, zone).astimezone(zone)


def iso(at: int, zone: tzinfo | None) -> str:
    return local(at, zone).isoformat(timespec="seconds")


def doubling(times: int, first: int, most: int) -> int:
    """The wait after something has happened `times` times in a row."""
    return min(first << min(max(times - 1, 0), 20), most)
