"""One sender run. This thread alone writes to the database, so one commit serves every line that is ready."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from shopdoor.clock import MINUTE, SECOND
from shopdoor.database import DatabaseProblem, Tx
from shopdoor.home import Home
from shopdoor.logs import log
from shopdoor.outbox import troubles
from shopdoor.sending.dispatch import Claims, Dispatcher
from shopdoor.sending.lines import Connected, Line, Submitted, Unconnected
from shopdoor.sending.lookups import LookedUp, Lookups
from shopdoor.sending.pace import Pace
from shopdoor.sending.retention import Retention
from shopdoor.sending.transports.contract import STOPS_ALL_MAIL, Reason, Transport

POLL = 100  # milliseconds between looks at an empty queue
IDLE_LINE = 2 * SECOND


def elapsed() -> int:
    return int(time.monotonic() * SECOND)


class Run:
    def __init__(self, home: Home, transport: Transport, stay: float = 0) -> None:
        self._home, self._transport, self._stay = home, transport, int(stay * SECOND)
        self._events: SimpleQueue[Connected | Unconnected | Submitted | LookedUp] = SimpleQueue()
        self._lookups = Lookups(transport, self._events.put)
        self._dispatcher = Dispatcher(home, transport, self._lookups.looked_up)
        self._retention = Retention(home)
        self._pace = Pace(home.settings.connections)
        self._lease = home.settings.lease_seconds * SECOND
        self._idle: list[Line] = []
        self._connecting = self._in_flight = 0
        self._unsaved: list[Callable[[Tx], None]] = []
        self._troubles: set[str] = set()
        self._work_left = self._sweeping = True
        self._look_again = self.stopped = False
        self._renew_at = self._tidy_at = self._leave_at = 0
        self._database_failed: tuple[int, DatabaseProblem] | None = None

    def stop(self) -> None:
        """Claim no more, finish what is in flight, release the lease. Safe in a signal handler."""
        self.stopped = True

    def run(self) -> None:
        if not self._dispatcher.take_lease():
            return
        self._leave_at, self._renew_at = elapsed() + self._stay, elapsed() + self._lease // 3
        self._resume()
        while True:
            self._work()
            if self._is_finished():
                break
            self._collect_events()
        self._finish()

    def _resume(self) -> None:
        """Pick up where earlier runs left off."""
        self._dispatcher.replan()
        with self._home.db.read() as tx:
            known = troubles.current(tx)
        self._troubles = set(known)
        if "rate" in known:
            self._pace.pause(elapsed(), known["rate"].at - tx.now)
        if not self._transport.lookup_batch:
            self._clear("lookup")

    def _finish(self) -> None:
        for line in self._idle:
            line.hang_up()
        if self._database_failed:
            with suppress(DatabaseProblem):
                self._dispatcher.release_lease()
            raise self._database_failed[1]
        if not self._dispatcher.holds_lease():
            log.warning("lease_expired lease=%d", self._dispatcher.lease_id)
        self._dispatcher.release_lease()
        self._retention.scrub(patience=0.2)
        for line in self._idle:
            line.join(1.5)

    def _is_finished(self) -> bool:
        now = elapsed()
        if self._in_flight:
            return False
        if self._database_failed:
            return now > self._database_failed[0] + self._lease or (self.stopped and not self._unsaved)
        if self._unsaved:
            return False
        if self.stopped or not self._dispatcher.holds_lease():
            return True
        if now < self._leave_at:
            return False
        if self._work_left and not self._pace.is_failing(now) and self._pace.wait(now) <= MINUTE:
            # Under cron the next run takes over a rate-limited queue; two would only share the rate.
            return bool(self._stay and self._pace.wait(now))
        return not (self._lookups.busy or self._lookups.stale or (self._sweeping and not self._stay))

    def _collect_events(self) -> None:
        patience = 0 if self._look_again else 10 if self._sweeping else min(self._pace.wait(elapsed()) or POLL, POLL)
        with suppress(Empty):
            self._handle(self._events.get(timeout=patience / SECOND))
            while True:
                self._handle(self._events.get_nowait())

    def _handle(self, event: Connected | Unconnected | Submitted | LookedUp) -> None:
        now = elapsed()
        match event:
            case Connected(line):
                self._connecting -= 1
                self._pace.connected()
                self._clear("connect")
                self._rest(line)
            case Unconnected(reason):
                self._connecting -= 1
                self._note_no_connection(reason, now)
            case Submitted(line, claim, result):
                self._in_flight -= 1
                self._rest(line)
                self._unsaved.append(partial(self._dispatcher.record, claim=claim, result=result))
                self._note_outcome(event, now)
            case LookedUp():
                self._lookups.busy = False
                self._unsaved.append(partial(self._lookups.record, looked=event))

    def _note_outcome(self, event: Submitted, now: int) -> None:
        result = event.result
        if result.outcome == "accepted":
            self._pace.accepted(now)
            self._clear("submit")
        elif result.reason is Reason.RATE:
            self._pace.rate_limited(now, result.retry_after)
        else:
            log.warning("%s attempt=%d reason=%s code=%s", result.outcome, event.claim.attempt_id, *result[1:3])
            self._troubles.add("submit")
            self._lookups.stale |= result.outcome == "unknown"
            if result.reason in STOPS_ALL_MAIL:
                self._pace.failed(now, 15 * SECOND)

    def _note_no_connection(self, reason: Reason, now: int) -> None:
        if other_lines := self._in_flight + len(self._idle) + self._connecting:
            self._pace.crowded(now, other_lines)
            return
        self._pace.failed(now, 2 * SECOND)
        log.warning("transport_unavailable reason=%s", reason)
        self._troubles.add("connect")
        self._unsaved.append(partial(troubles.report, source="connect", reason=reason))

    def _clear(self, source: troubles.Source) -> None:
        if source in self._troubles:
            self._troubles.remove(source)
            self._unsaved.append(partial(troubles.clear, source=source))

    def _rest(self, line: Line) -> None:
        line.idle_since = elapsed()
        self._idle.append(line)

    def _work(self) -> None:
        """A database that is locked or full is tried again until the lease would have run out."""
        try:
            if self._database_failed and self._unsaved:
                self._save_and_claim(0, 0)  # a failing claim must not take an outcome with it
            self._upkeep()
            self._dispatch()
            self._database_failed = None
        except DatabaseProblem as problem:
            self._database_failed = self._database_failed or (elapsed(), problem)
            self._look_again = self._sweeping = False

    def _upkeep(self) -> None:
        now = elapsed()
        if now >= self._renew_at:
            self._dispatcher.renew_lease()
            self._renew_at = now + self._lease // 3
        if now >= self._tidy_at:
            self._tidy_at = now + SECOND
            self._dispatcher.recover_leases()
            self._sweeping = self._retention.sweep()
            if self._sweeping:
                self._tidy_at = elapsed() + 10  # other writers get their turn between batches
            self._lookups.stale = True

    def _dispatch(self) -> None:
        now = elapsed()
        self._hang_up_spent_lines(now)
        slots = spare = 0
        if not self.stopped and not self._pace.wait(now):
            slots = self._pace.slots(now, len(self._idle))
            if slots == len(self._idle):
                spare = max(self._pace.most_lines(now) - slots - self._in_flight - self._connecting, 0)
        claims = Claims([], 0, False)
        if self._unsaved or ((slots or spare) and self._dispatcher.anything_due()):
            claims = self._save_and_claim(slots, spare and spare + self._connecting)
        for claim in claims.claimed:
            self._idle.pop().submit(claim)
            self._in_flight += 1
            self._pace.claimed(now)
        for _ in range(claims.unclaimed - self._connecting):
            Line(self._transport, self._dispatcher.may_finish, self._events.put).start()
            self._connecting += 1
        self._look_again = claims.triaged
        if slots or spare:
            self._work_left = any(claims)
        elif not self._in_flight:
            self._work_left = self._dispatcher.anything_due()
        if self._lookups.stale and not self._lookups.busy:
            with self._home.db.read() as tx:
                self._lookups.start(tx, repeat=now < self._leave_at)

    def _save_and_claim(self, slots: int, look_ahead: int) -> Claims:
        with self._home.db.write() as tx:
            for save in self._unsaved:
                save(tx)
            claims = self._dispatcher.claim(tx, slots, look_ahead) if slots or look_ahead else Claims([], 0, False)
        self._unsaved.clear()
        return claims

    def _hang_up_spent_lines(self, now: int) -> None:
        for line in list(self._idle):
            usable = line.is_usable()
            if not usable or now - line.idle_since > IDLE_LINE:
                self._idle.remove(line)
                line.hang_up()
            if not usable and not line.used:
                self._note_no_connection(Reason.DROPPED, now)
