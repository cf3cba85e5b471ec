"""What a run does besides sending: recovering dead runs, closing what has expired, deleting what is no longer kept."""

from shopdoor import audit, markers, rebuilding
from shopdoor.accounts import changes, customers, limits, requests, signins
from shopdoor.clock import DAY, HOUR, is_future
from shopdoor.database import DatabaseProblem, Tx
from shopdoor.errors import log
from shopdoor.home import Home, note_heartbeat
from shopdoor.outbox import clock_repair, intents, leases, signup_cap
from shopdoor.outbox.intents import Request
from shopdoor.settings import Settings

BATCH = 50  # rows of each kind to a transaction, so that the forms keep answering
UNCONFIRMED_KEPT = 7 * DAY
_NOBODY = "rehearsal@shopdoor.invalid"


def sweep(home: Home) -> bool:
    """Apply one batch of each rule. True if more remains."""
    with home.db.write() as tx:
        recovered = leases.expired(tx)
        for lease_id in recovered:
            leases.recover(tx, lease_id)
        expired = _expire(tx)
    for lease_id in recovered:
        log.warning("lease_recovered lease=%d", lease_id)
    with home.db.write() as tx:
        return max(expired, _purge(tx, home.settings)) >= BATCH


def _expire(tx: Tx) -> int:
    expired = intents.past_expiry(tx, BATCH)
    for intent in expired:
        intents.expire(tx, intent.id)
        customers.remove_if_stranger(tx, intent.account_id)
    return len(expired)


def _purge(tx: Tx, settings: Settings) -> int:
    now = min(_trusted_time(tx), tx.now)  # what is deleted cannot be brought back when a wrong clock is put right
    signup_cap.purge(tx)
    return max(
        customers.forget_unconfirmed(tx, now - UNCONFIRMED_KEPT, BATCH),
        intents.purge(tx, now - settings.attempt_retention_days * DAY, BATCH),
        leases.purge(tx, now - settings.attempt_retention_days * DAY, BATCH),
        audit.purge(tx, now - settings.audit_retention_days * DAY, 4 * BATCH),
        changes.purge(tx, now - settings.audit_retention_days * DAY, BATCH),
        signins.purge(tx, now, BATCH),
        limits.purge(tx, BATCH),
    )


def _trusted_time(tx: Tx) -> int:
    """A time that the clock has shown and then kept to for an hour. A shorter jump, either way, never moves it."""
    seen = markers.read(tx, "clock_seen")
    if seen is None or is_future(seen, tx.now):
        markers.write(tx, "clock_seen", tx.now)
    elif seen <= tx.now - HOUR:
        markers.write(tx, "clock_trusted", seen)
        markers.write(tx, "clock_seen", tx.now)
    return markers.read(tx, "clock_trusted") or 0


def recover_from_wrong_clock(tx: Tx) -> None:
    """Undo what a clock that ran ahead has left. But if it is the present time that is doubtful, touch nothing."""
    if not is_future(_trusted_time(tx), tx.now):
        clock_repair.repair(tx)
        signins.end_future(tx)


def rehearse_forms(home: Home) -> None:
    """Do what a signup and a sign-in do, and take it back. That finds a damaged table before a customer does."""
    try:
        with home.db.rehearsal() as tx:
            requests.request_link(tx, home, _NOBODY, "rehearsal", Request(), signup=True)
            account_id = tx.value("SELECT id FROM accounts WHERE email = :email", email=_NOBODY)
            signins.start(tx, home.keys, account_id=account_id)
    except DatabaseProblem:
        note_heartbeat(home.path, "form_failed", home.db.clock())
        raise


def scrub(home: Home) -> None:
    """Take what has been deleted out of the files too. Call this with no mail in flight."""
    with home.db.read() as tx:
        due = rebuilding.is_due(tx)
    if due:
        rebuilding.rebuild(home.db)
    home.db.empty_wal(timeout=0.2)
