"""How hard a run may press the transport. Times here are the run's own, from a monotonic clock.

A server limits how many mails it takes at once, or how many in a period, and seldom says which. So each refusal first
takes one connection away. Only a refusal of the last one left brings a pause, and then a gap between mails. Both limits
ease again as mail is accepted.
"""

from collections.abc import Callable
from random import random

from shopdoor.clock import MINUTE, SECOND, doubling

FIRST_PAUSE, LONGEST_PAUSE = 200, 15 * SECOND


class Throttle:
    def __init__(self, connections: int, chance: Callable[[], float] = random) -> None:
        self._connections, self._chance = connections, chance
        self._limit, self._most_used = connections, 0
        self._spacing = 0.0
        self._resume_at = self._failing_until = 0
        self._reachable = self._has_sent = self.is_limited = False
        self._failures = 0  # in a row, like the pauses
        self._pauses = self._paused_for = 0
        self._streak = 0  # mails accepted since the last refusal
        self._ease_at = 0  # the streak at which one more connection is tried
        self._cycle_began = self._cycle_mails = 0  # a cycle runs from the end of one block to the end of the next

    def most_connections(self) -> int:
        """One until it has connected, so that an outage or a wrong password costs a single try."""
        return self._limit if self._reachable else 1

    def is_failing(self, now: int) -> bool:
        return now < self._failing_until

    def wait(self, now: int) -> int:
        """How long until the next mail may be claimed."""
        return max(self._resume_at - now, self._failing_until - now, 0)

    def slots(self, now: int, free: int) -> int:
        """How many of the free connections may take a mail now."""
        return 0 if self.wait(now) else min(free, 1) if self._spacing else free

    def claimed(self, now: int, in_flight: int) -> None:
        self._most_used = max(self._most_used, in_flight)
        self._resume_at = max(self._resume_at, now + round(self._spacing))

    def connected(self) -> None:
        self._reachable = True

    def failed(self, now: int, first_wait: int) -> None:
        if not self.is_failing(now):
            self._failures += 1
            self._failing_until = now + doubling(self._failures, first_wait, MINUTE)
        self._reachable = False

    def limit_to(self, connections: int) -> None:
        self._limit = self._most_used = max(connections, 1)
        self._streak, self._ease_at = 0, 3 + 2 * self._limit

    def pause(self, now: int, duration: int) -> None:
        self._resume_at = max(self._resume_at, now + duration)

    def rate_limited(self, now: int, retry_after: int = 0) -> None:
        used, self.is_limited = min(self._limit, self._most_used), True
        self.limit_to(used - 1)
        if now < self._resume_at and self._pauses:
            self.pause(now, retry_after)  # it was on its way when the pause began
        elif used <= 1 or retry_after:
            self._pauses += 1
            jitter = 0.6 + self._chance() / 2
            pause = retry_after or round(doubling(self._pauses, FIRST_PAUSE, LONGEST_PAUSE) * jitter)
            self._paused_for += pause
            self.pause(now, pause)
            # Limits come by the second or by the minute. A longer block is left to a later run.
            if self._paused_for - retry_after > (1.5 * MINUTE if self._has_sent else 2 * SECOND):
                self._failing_until = self._resume_at

    def accepted(self, now: int) -> None:
        if self._pauses and now >= self._resume_at - self._spacing:
            self._learn_spacing(now)
        if not self._cycle_mails:
            self._cycle_began = now
        self._has_sent, self._failures = True, 0
        self._cycle_mails += 1
        self._streak += 1
        # The gap narrows slowly just after a refusal, and faster the longer none comes.
        self._spacing = self._spacing * (1 - min(self._streak, 100) / 700) if self._spacing > 1 else 0
        if self._streak >= self._ease_at and self._limit < self._connections and self._most_used >= self._limit:
            self._limit += 1
            self._ease_at = self._streak + 2 * self._limit

    def _learn_spacing(self, now: int) -> None:
        """A block has ended, so the last cycle shows the rate that the server allows."""
        measured = (now - self._cycle_began) / self._cycle_mails if self._cycle_mails else 0
        # A quota of so many a minute is best used at once.
        is_quota = self._paused_for > 5 * SECOND and self._cycle_mails >= 20
        # The run may have been idle for much of the cycle, which says nothing about the server.
        widest = min(self._spacing + self._paused_for, LONGEST_PAUSE)
        self._spacing = 0 if is_quota else min(max(measured, self._spacing), widest)
        self._pauses = self._paused_for = self._cycle_mails = 0
