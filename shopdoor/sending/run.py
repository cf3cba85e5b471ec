"""One sender run. Its loop records outcomes and claims mail, so one commit serves every connection that is ready."""

import threading
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial

from shopdoor.clock import MINUTE, SECOND, monotonic
from shopdoor.database import DatabaseProblem, Tx
from shopdoor.errors import log
from shopdoor.home import Home
from shopdoor.monitoring import notify
from shopdoor.outbox import refusals
from shopdoor.outbox.leases import Lease
from shopdoor.sending import evidence, maintenance
from shopdoor.sending.connections import Job, Pool
from shopdoor.sending.dispatch import Claim, Claims, Dispatcher
from shopdoor.transports import transport_for
from shopdoor.transports.contract import Reason, Result, Session

POLL = 100  # milliseconds between looks at the queue


class State(Enum):
    SORTING = auto()  # the head of the queue needed no mail, so look behind it at once
    WAITING = auto()  # for an answer, a gap between mails, or new work
    RETRYING = auto()  # the database is locked or full
    DONE = auto()


class Check(Enum):
    """The scheduled check of the mail server. It takes a connection before any mail does."""

    NOT_DUE = auto()
    DUE = auto()
    RUNNING = auto()


class Run:
    def __init__(self, home: Home, stay: float = 0) -> None:
        self._home, self._transport, self._stay = home, transport_for(home.settings), int(stay * SECOND)
        self._lease = Lease(home.settings.lease_seconds)
        self._lookups = evidence.Lookups(home.db, self._transport)
        self._dispatcher = Dispatcher(home, self._transport, self._lease, self._lookups.looked_up)
        self._pool = Pool(self._transport, self._note_no_connection)
        self._throttle = refusals.Throttle(home.settings.connections)
        self._unsaved: list[Callable[[Tx], object]] = []  # changes that the next commit will carry
        self._check = Check.NOT_DUE
        self._sweep_at, self._leave_at, self._tidy_at = 0, monotonic() + self._stay, monotonic() + 2 * MINUTE
        self.stopped = False

    def stop(self) -> None:
        """Claim no more, finish what is in flight, release the lease. Safe in a signal handler."""
        self.stopped = True

    def run(self) -> None:
        try:
            if self._start():
                self._loop()
        finally:
            self._pool.close()
            with suppress(DatabaseProblem), self._home.db.write() as tx:
                self._lease.release(tx)
            self._tidy_up()

    def _start(self) -> bool:
        """Take the lease, and pick up where earlier runs left off."""
        broken_template = maintenance.broken_template(self._home)
        with self._home.db.write() as tx:
            maintenance.repair_clock(tx)
            refusals.set_fault(tx, "template", broken_template)
            if not self._lease.take(tx):
                return False
            self._plan_check(tx, new_run=True)
            throttled = refusals.faults(tx).get("throttle")
        if throttled and throttled.at > tx.now - 2 * MINUTE:
            self._throttle.start_slowly(monotonic(), throttled.at - tx.now)
        self._dispatcher.replan()
        return True

    def _loop(self) -> None:
        state, worked_at = State.SORTING, monotonic()
        while state is not State.DONE:
            wait = min(self._throttle.wait(monotonic()) or POLL, max(self._sweep_at - monotonic(), 10), POLL)
            self._pool.collect({State.SORTING: 0, State.WAITING: wait, State.RETRYING: POLL}[state])
            try:
                if state is State.RETRYING:
                    self._commit()  # a failing claim must not take an outcome with it
                state, worked_at = self._turn(), monotonic()
            except DatabaseProblem:
                state = State.RETRYING
                hopeless = monotonic() > worked_at + self._lease.duration or (self.stopped and not self._unsaved)
                if hopeless and not self._pool.busy:
                    raise
        if self._home.db.clock() >= self._lease.expires_at:
            log.warning("lease_expired lease=%d", self._lease.id)
        while not (self._stay or self.stopped) and maintenance.sweep(self._home):
            pass

    def _turn(self) -> State:
        self._maintain()
        if self._must_leave():
            self._commit()
            return State.WAITING if self._pool.busy else State.DONE
        staying = monotonic() < self._leave_at
        looking = self._lookups.poll(repeat=staying)
        checking = self._check is Check.RUNNING
        if self._dispatch().look_again or (checking and self._check is Check.NOT_DUE):
            return State.SORTING
        if staying or looking or self._pool.busy or self._pool.opening or self._check is not Check.NOT_DUE:
            return State.WAITING
        paused = self._throttle.paused_until > monotonic()  # which is left to a later run
        return State.WAITING if not paused and self._dispatcher.anything_due() else State.DONE

    def _must_leave(self) -> bool:
        if self.stopped or self._home.db.clock() >= self._lease.expires_at:
            return True
        if not self._stay or monotonic() < self._leave_at:
            return False
        with self._home.db.read() as tx:  # under cron the next run takes over: two would only share the server's limits
            return self._lease.has_successor(tx)

    def _maintain(self) -> None:
        left = self._lease.expires_at - self._home.db.clock()
        if not self._lease.duration * 2 // 3 <= left <= self._lease.duration and self._lease.expires_at:
            with self._home.db.write() as tx:
                if left > self._lease.duration:
                    maintenance.repair_clock(tx)
                expires_at = self._lease.renew(tx)
            self._lease.expires_at = expires_at
        if monotonic() >= self._sweep_at:
            self._sweep_at = monotonic() + (0 if maintenance.sweep(self._home) else SECOND)
            with self._home.db.read() as tx:
                self._plan_check(tx, new_run=False)
        if monotonic() >= self._tidy_at:  # a run that stays for long does not wait for its end
            self._tidy_at = monotonic() + MINUTE
            threading.Thread(target=self._tidy_up, daemon=True).start()

    def _tidy_up(self) -> None:
        try:
            maintenance.try_forms(self._home)
            evidence.collect_bounces(self._home.db, self._transport)
            maintenance.clear_files(self._home)
        finally:
            notify.tell_owner(self._home)

    def _plan_check(self, tx: Tx, *, new_run: bool) -> None:
        self._controls = refusals.load_controls(tx, self._home.settings.mail_from)
        if self._check is Check.NOT_DUE and refusals.check_is_due(tx, new_run=new_run):
            self._check = Check.DUE

    def _dispatch(self) -> Claims:
        now, pool, throttle = monotonic(), self._pool, self._throttle
        if self._check is Check.DUE and pool.idle:
            self._check = Check.RUNNING
            pool.start(Job(lambda session: Result("not_sent", self._controls.check(session)), self._note_check))
        elif self._check is Check.DUE and len(pool) == len(pool.stalled()):
            pool.open(1)
        check_first = self._check is Check.RUNNING or (self._check is Check.DUE and not pool.busy)
        capacity = 0 if check_first else throttle.slots(now, pool.capacity(throttle.connections()))
        slots = min(capacity, len(pool.idle))
        claims = self._commit(slots, capacity - slots)
        for claim in claims.claimed:
            pool.start(Job(partial(self._submit, claim), partial(self._note_outcome, claim, now)))
            throttle.claimed(now)
        pool.open(claims.unclaimed - len(pool.opening))
        return claims

    def _commit(self, slots: int = 0, look_ahead: int = 0) -> Claims:
        if not (self._unsaved or ((slots or look_ahead) and self._dispatcher.anything_due())):
            return Claims([])
        with self._home.db.write() as tx:
            for save in self._unsaved:
                save(tx)
            claims = self._dispatcher.claim(tx, slots, look_ahead)
        self._unsaved.clear()
        return claims

    def _submit(self, claim: Claim, session: Session) -> Result:
        def may_finish() -> bool:
            """No end-of-message is written for an expired lease or an expired link."""
            return self._home.db.clock() < min(self._lease.expires_at, claim.intent.expires_at)

        result = session.submit(claim.mail, claim.attempt_id, may_finish)
        return self._controls.judge(session, result)

    def _note_outcome(self, claim: Claim, began: int, result: Result) -> None:
        self._unsaved.append(partial(self._dispatcher.record, claim=claim, result=result))
        self._throttle.note(monotonic(), began, result)
        if result.reason not in (None, Reason.RATE, Reason.RECONNECT):
            log.warning("%s attempt=%d reason=%s code=%s", result.outcome, claim.attempt_id, result.reason, result.code)

    def _note_check(self, result: Result) -> None:
        def save(tx: Tx) -> None:
            refusals.record_check(tx, result.reason)
            self._check, self._dispatcher.shop_is_refused = Check.NOT_DUE, result.reason in refusals.ABOUT_THE_SHOP

        self._check = Check.RUNNING
        self._unsaved.append(save)
        if result.reason:
            log.warning("transport_unavailable reason=%s", result.reason)

    def _note_no_connection(self, reason: Reason | None) -> None:
        if len(self._pool) > len(self._pool.stalled()):  # the server takes only so many
            self._throttle.most = len(self._pool)
            return
        self._throttle.pause(monotonic())
        if self._check is Check.DUE:
            self._note_check(Result("not_sent", reason))
        else:
            log.warning("transport_unavailable reason=%s", reason)
