"""How hard a run may press the transport. Times here are the run's own, from a monotonic clock."""

from collections import deque

from shopdoor.clock import MINUTE, SECOND, doubling


class Throttle:
    def __init__(self, connections: int) -> None:
        self._connections = connections
        self._ceiling, self._ceiling_until = connections, 0
        self._reachable = False
        self._failures = 0
        self._failing_until = 0
        self._resume_at = 0  # after a rate limit
        self._limited_at: int | None = None
        self._spacing = 0.0
        self._accepted_at: deque[int] = deque(maxlen=1000)

    def most_connections(self, now: int) -> int:
        """One until it has connected, so that an outage or a wrong password costs a single try."""
        if not self._reachable or self._spacing >= SECOND:
            return 1
        return self._ceiling if now < self._ceiling_until else self._connections

    def is_failing(self, now: int) -> bool:
        return now < self._failing_until

    def wait(self, now: int) -> int:
        """How long until the next mail may be claimed."""
        return max(self._resume_at - now, self._failing_until - now, 0)

    def slots(self, now: int, idle: int) -> int:
        if self.wait(now):
            return 0
        if self._limited_at is not None:
            # The provider's rate is what it took in the second before it said no.
            taken = sum(at > self._limited_at - SECOND for at in self._accepted_at)
            self._spacing = min(max(self._spacing * 1.05, 1.02 * SECOND / max(taken, 2)), MINUTE)
            self._limited_at = None
        return min(idle, 1) if self._spacing else idle

    def claimed(self, now: int) -> None:
        self._resume_at = max(self._resume_at, now + round(self._spacing))

    def connected(self) -> None:
        self._reachable = True

    def connection_refused(self, now: int, open_connections: int) -> None:
        """The server refused one more connection."""
        self._ceiling, self._ceiling_until = open_connections, now + MINUTE

    def failed(self, now: int, first_wait: int) -> None:
        if not self.is_failing(now):
            self._failures += 1
            self._failing_until = now + doubling(self._failures, first_wait, MINUTE)
        self._reachable = False

    def accepted(self, now: int) -> None:
        self._failures = 0
        self._accepted_at.append(now)

    def pause(self, now: int, duration: int) -> None:
        self._resume_at = max(self._resume_at, now + duration)

    def rate_limited(self, now: int, retry_after: int) -> None:
        self.pause(now, retry_after)
        if self._limited_at is None:
            self._limited_at = now
