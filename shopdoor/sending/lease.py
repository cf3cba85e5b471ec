"""A run's hold on its lease."""

from shopdoor.clock import SECOND, is_future, monotonic
from shopdoor.home import Home
from shopdoor.outbox import leases


class Lease:
    def __init__(self, home: Home) -> None:
        self._db, self.duration = home.db, home.settings.lease_seconds * SECOND
        self.id = self.expires_at = self._renewed_at = 0

    def take(self, outstanding: int) -> bool:
        with self._db.write() as tx:
            self.id = leases.take(tx, self.duration, outstanding) or 0
        self.expires_at, self._renewed_at = tx.now + self.duration, monotonic()
        return bool(self.id)

    def is_held(self, now: int) -> bool:
        """Not once it has expired, nor if it was taken by a clock that ran ahead."""
        return now < self.expires_at and not is_future(self.expires_at - self.duration, now)

    def has_successor(self) -> bool:
        with self._db.read() as tx:
            return leases.has_successor(tx, self.id)

    def is_due_for_renewal(self) -> bool:
        return monotonic() >= self._renewed_at + self.duration // 3

    def renew(self) -> None:
        with self._db.write() as tx:
            renewed = leases.renew(tx, self.id, self.duration)
        self.expires_at, self._renewed_at = max(self.expires_at, tx.now + self.duration) if renewed else 0, monotonic()

    def release(self) -> None:
        with self._db.write() as tx:
            leases.release(tx, self.id)
        self.expires_at = 0
