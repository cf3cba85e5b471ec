"""One sender run. This thread alone writes to the database, so one commit serves every connection that is ready."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from shopdoor.clock import MINUTE, SECOND, monotonic
from shopdoor.database import DatabaseProblem, Tx
from shopdoor.errors import log
from shopdoor.home import Home
from shopdoor.outbox import attempts, faults
from shopdoor.sending import blame, evidence, maintenance
from shopdoor.sending.backlog import outstanding
from shopdoor.sending.connections import Connected, ConnectFailed, Connection, Event, Pool, Submitted
from shopdoor.sending.dispatch import Claim, Claims, Dispatcher
from shopdoor.sending.evidence import LookedUp, Lookups
from shopdoor.sending.feedback import REFUSALS, Feedback
from shopdoor.sending.lease import Lease
from shopdoor.sending.plan import Rules
from shopdoor.sending.throttle import Throttle
from shopdoor.transports import transport_for
from shopdoor.transports.contract import Reason, Result

POLL = 100  # milliseconds between looks at an empty queue


class Run:
    def __init__(self, home: Home, stay: float = 0) -> None:
        transport = transport_for(home.settings)
        self._home, self._transport, self._stay = home, transport, int(stay * SECOND)
        self._events: SimpleQueue[Event | LookedUp] = SimpleQueue()
        self._lease = Lease(home)
        self._lookups = Lookups(transport, self._events.put)
        self._dispatcher = Dispatcher(home, transport, self._lease, self._lookups.looked_up)
        self._pool = Pool(lambda: Connection(transport, self._dispatcher.may_finish, self._events.put))
        self._throttle = Throttle(home.settings.connections)
        self._feedback = Feedback(self._throttle)
        self._unsaved: list[Callable[[Tx], object]] = []  # changes that the next commit will carry
        self._work_left = self._sweeping = self._refusals_to_review = True
        self._look_again = self._handed_over = self.stopped = False
        self._sweep_at = self._tidy_at = self._leave_at = 0
        self._database_failed: tuple[int, DatabaseProblem] | None = None

    def stop(self) -> None:
        """Claim no more, finish what is in flight, release the lease. Safe in a signal handler."""
        self.stopped = True

    def run(self) -> None:
        if not self._start():
            return
        self._work()
        while not self._is_finished():
            self._collect_events()
            self._work()
        self._finish()

    def _start(self) -> bool:
        """Take the lease, and pick up where earlier runs left off."""
        with self._home.db.write() as tx:
            maintenance.recover_from_wrong_clock(tx)
        with self._home.db.read() as tx:
            backlog = outstanding(tx, Rules.of(self._transport))
        if not self._lease.take(backlog):
            return False
        self._leave_at, self._tidy_at = monotonic() + self._stay, monotonic() + 2 * MINUTE
        self._dispatcher.replan()
        with self._home.db.read() as tx:
            rate_limit = faults.current(tx).get("rate")
        if rate_limit and rate_limit.at > tx.now - MINUTE:
            self._throttle.limit_to(1)
            self._throttle.pause(monotonic(), rate_limit.at - tx.now)
        self._clear("template")
        if not self._transport.lookup_batch:
            self._clear("lookup")
        return True

    def _finish(self) -> None:
        self._pool.close()
        if self._database_failed:
            with suppress(DatabaseProblem):
                self._lease.release()
            maintenance.rehearse_forms(self._home)
            raise self._database_failed[1]
        if not self._holds_lease():
            log.warning("lease_expired lease=%d", self._lease.id)
        self._lease.release()
        self._tidy_up()

    def _tidy_up(self) -> None:
        maintenance.rehearse_forms(self._home)
        evidence.collect_bounces(self._home.db, self._transport)
        maintenance.scrub(self._home)

    def _holds_lease(self) -> bool:
        return self._lease.is_held(self._home.db.clock())

    def _is_finished(self) -> bool:
        now = monotonic()
        if self._pool.in_flight:
            return False
        if self._database_failed:
            return now > self._database_failed[0] + self._lease.duration or (self.stopped and not self._unsaved)
        if self._unsaved:
            return False
        if self.stopped or self._handed_over or not self._holds_lease():
            return True
        if now < self._leave_at:
            return False
        if self._work_left and not self._throttle.is_failing(now) and self._throttle.wait(now) <= MINUTE:
            return False
        return not (self._lookups.busy or self._lookups.has_questions or (self._sweeping and not self._stay))

    def _collect_events(self) -> None:
        timeout = (
            0 if self._look_again else 10 if self._sweeping else min(self._throttle.wait(monotonic()) or POLL, POLL)
        )
        with suppress(Empty):
            self._handle(self._events.get(timeout=timeout / SECOND))
            while True:
                self._handle(self._events.get_nowait())

    def _handle(self, event: Event | LookedUp) -> None:
        if isinstance(event, LookedUp):
            self._lookups.busy = False
            self._unsaved.append(partial(self._lookups.record, looked=event))
            return
        self._pool.note(event)
        match event:
            case Connected():
                self._throttle.connected()
                self._clear("connect")
            case ConnectFailed(reason):
                self._note_no_connection(reason)
            case Submitted(_, claim, result):
                self._note_outcome(claim, result)

    def _note_outcome(self, claim: Claim, result: Result) -> None:
        self._unsaved.append(partial(self._dispatcher.record, claim=claim, result=result))
        for each in self._feedback.note(claim, result):
            self._unsaved.append(
                partial(attempts.reconsider, attempt_id=each.attempt_id, intent_id=each.intent.id, reason=Reason.RATE)
            )
        self._refusals_to_review |= result.reason in REFUSALS
        self._lookups.has_questions |= result.outcome == "unknown"
        if result.reason not in (None, Reason.RATE, Reason.RECONNECT):
            log.warning("%s attempt=%d reason=%s code=%s", result.outcome, claim.attempt_id, result.reason, result.code)

    def _note_no_connection(self, reason: Reason) -> None:
        if self._pool.has_working:  # the server takes only so many
            self._throttle.limit_to(len(self._pool))
            return
        self._throttle.failed(monotonic(), 2 * SECOND)
        log.warning("transport_unavailable reason=%s", reason)
        self._unsaved.append(partial(faults.report, source="connect", reason=reason))

    def _clear(self, source: faults.Source) -> None:
        self._unsaved.append(partial(faults.clear, source=source))

    def _work(self) -> None:
        """A database that is locked or full is tried again until the lease would have run out."""
        try:
            if self._database_failed and self._unsaved:
                self._save_and_claim(0, 0)  # a failing claim must not take an outcome with it
            self._maintain()
            self._dispatch()
            self._database_failed = None
        except DatabaseProblem as problem:
            self._database_failed = self._database_failed or (monotonic(), problem)
            self._look_again = self._sweeping = False

    def _maintain(self) -> None:
        if self._lease.is_due_for_renewal():
            self._lease.renew()
        if monotonic() >= self._sweep_at:
            self._sweeping = maintenance.sweep(self._home)
            self._sweep_at = monotonic() + (10 if self._sweeping else SECOND)
            self._lookups.has_questions = True
            # Under cron the next run takes over. Two would only share the server's limits.
            self._handed_over = bool(self._stay) and monotonic() >= self._leave_at and self._lease.has_successor()
        if monotonic() >= self._tidy_at and not self._pool:  # a run that stays for long does not wait for its end
            self._tidy_at = monotonic() + MINUTE
            self._lease.renew()
            self._tidy_up()

    def _dispatch(self) -> None:
        now, pool = monotonic(), self._pool
        if pool.prune():
            self._note_no_connection(Reason.DROPPED)
        slots, spare = self._capacity(now)
        claims = Claims([])
        if self._unsaved or ((slots or spare) and self._dispatcher.anything_due()):
            claims = self._save_and_claim(slots, spare and spare + pool.connecting)
        for claim in claims.claimed:
            pool.submit(claim)
            self._throttle.claimed(now, pool.in_flight)
        pool.open(claims.unclaimed - pool.connecting)
        self._look_again = claims.look_again
        if slots or spare:
            self._work_left = claims.found_work
        elif not pool.in_flight:
            self._work_left = self._dispatcher.anything_due()
        if self._lookups.has_questions and not self._lookups.busy:
            with self._home.db.read() as tx:
                self._lookups.start(tx, repeat=now < self._leave_at)

    def _capacity(self, now: int) -> tuple[int, int]:
        """How many idle connections may take a mail now, and how many more connections may be opened."""
        pool, throttle = self._pool, self._throttle
        if self.stopped or self._handed_over or throttle.wait(now):
            return 0, 0
        room = pool.room(throttle.most_connections())
        slots = throttle.slots(now, min(room, len(pool.idle)))
        return slots, max(throttle.slots(now, room) - slots - pool.connecting, 0) if slots == len(pool.idle) else 0

    def _save_and_claim(self, slots: int, look_ahead: int) -> Claims:
        with self._home.db.write() as tx:
            for save in self._unsaved:
                save(tx)
            if review := self._refusals_to_review and self._pool.is_quiet:
                blame.review(tx)
            claims = self._dispatcher.claim(tx, slots, look_ahead) if slots or look_ahead else Claims([])
        self._unsaved.clear()
        self._refusals_to_review &= not review
        return claims
