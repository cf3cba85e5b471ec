"""What a run does besides sending: recovering from dead runs and a wrong clock, retention, and trying the forms."""

from shopdoor import audit
from shopdoor.accounts import changes, customers, requests, signins
from shopdoor.clock import DAY, HOUR, MINUTE, SECOND
from shopdoor.database import DatabaseProblem, Tx
from shopdoor.errors import log
from shopdoor.home import Home, clear_heartbeat, note_heartbeat
from shopdoor.languages import Languages
from shopdoor.outbox import intents, leases
from shopdoor.outbox.rows import Intent, Purpose
from shopdoor.sending.compose import Composer
from shopdoor.settings import Settings

BATCH = 50  # rows of each kind to a transaction, so that the forms keep answering
UNCONFIRMED_KEPT = 7 * DAY
_NOBODY = "trial@shopdoor.invalid"


def sweep(home: Home) -> bool:
    """Apply one batch of each rule. True if more remains."""
    over = f"SELECT * FROM intents WHERE state = 'active' AND expires_at <= :now LIMIT {BATCH}"
    with home.db.write() as tx:
        for lease_id in (recovered := leases.expired(tx)):
            leases.recover(tx, lease_id)
        for intent in (expired := tx.rows(Intent, over)):
            intents.expire(tx, intent.id)
            if intent.account_id and not customers.by_id(tx, intent.account_id):  # a stranger
                customers.remove(tx, intent.account_id)
    for lease_id in recovered:
        log.warning("lease_recovered lease=%d", lease_id)
    with home.db.write() as tx:
        return max(len(expired), _purge(tx, home.settings)) >= BATCH


def _purge(tx: Tx, settings: Settings) -> int:
    now = min(_trusted_time(tx), tx.now)  # what is deleted cannot be brought back when a wrong clock is put right
    attempts_from, audit_from = now - settings.attempt_retention_days * DAY, now - settings.audit_retention_days * DAY
    old_leases = "state IN ('released', 'recovered') AND expires_at < :before"
    return max(
        customers.forget_unconfirmed(tx, now - UNCONFIRMED_KEPT, BATCH),
        intents.purge(tx, attempts_from, BATCH),
        tx.delete_some("leases", old_leases, BATCH, before=attempts_from),
        tx.delete_some("link_mails", "signup IN (0, 1) AND at < :before", BATCH, before=now - DAY),
        audit.purge(tx, audit_from, 4 * BATCH),
        changes.purge(tx, audit_from, BATCH),
        tx.delete_some("signins", "expires_at <= :by", BATCH, "token_hash", by=now),
        tx.delete_some("limits", "expires_at <= :now", BATCH, "key"),
    )


def _trusted_time(tx: Tx) -> int:
    """A time that the clock has shown and then kept to for an hour. A shorter jump, either way, never moves it."""
    seen = tx.marker("clock_seen")
    if seen and seen <= tx.now - HOUR:
        tx.set_marker("clock_trusted", seen)
    if not seen or not tx.now - HOUR < seen <= tx.now + MINUTE:
        tx.set_marker("clock_seen", tx.now)
    return tx.marker("clock_trusted") or 0


def repair_clock(tx: Tx) -> None:
    """After a step back, move the times that now lie ahead back with it, so that they hold up no mail.

    Links and sign-ins keep the expiry that they were given, unless they were made over a day ahead.
    """
    if _trusted_time(tx) > tx.now + DAY:
        return  # it is the present that is in doubt
    intents.revoke_future_links(tx)
    signins.end_future(tx)
    asked = tx.value("SELECT max(asked_at) FROM intents WHERE state = 'active'")
    step = max(leases.last_seen(tx) or 0, asked or 0) - tx.now
    stepped = step > 10 * SECOND
    tx.run("DELETE FROM limits WHERE expires_at > :now + :longest", longest=0 if stepped else DAY)
    if not stepped:
        return
    # Beginnings go a little further, so that a request since the step is not taken for a double click.
    values = {"step": step, "further": step + min(step, 5 * MINUTE)}
    ahead = """SELECT id FROM intents WHERE state = 'active' AND (max(asked_at, coalesce(opened_at, 0)) > :now
               OR EXISTS (SELECT 1 FROM attempts WHERE intent_id = intents.id AND started_at > :now))"""
    before_step = "(asked_at > :now OR due_at IS NULL)"
    for intent_id in tx.column(ahead):
        for update in (
            """attempts SET started_at = started_at - :further, ended_at = ended_at - :step WHERE intent_id = :id""",
            f"""intents SET asked_at = asked_at - {before_step} * :further, opened_at = opened_at - :further,
                resend_at = resend_at - {before_step} * :further, due_at = min(due_at, :now) WHERE id = :id""",
        ):
            tx.run(f"UPDATE {update}", id=intent_id, **values)
    for update in (
        "leases SET seen_at = seen_at - :step, expires_at = expires_at - :step WHERE seen_at > :now",
        "link_mails SET at = at - :step WHERE at > :now",
        "faults SET at = at - :step",
        "markers SET at = at - :step WHERE name = 'server_failed'",
    ):
        tx.run(f"UPDATE {update}", **values)


def try_forms(home: Home) -> None:
    """Do what a signup and a sign-in do, and take it back. That finds a damaged table before a customer does."""
    try:
        with home.db.write(commit=False) as tx:
            requests.request_link(tx, home, _NOBODY, "trial", intents.Request(), signup=True)
            account_id = tx.value("SELECT id FROM accounts WHERE email = :email", email=_NOBODY)
            signins.start(tx, home.keys, account_id=account_id)
    except DatabaseProblem:
        note_heartbeat(home.path, "form_failed", home.db.clock())
        raise
    clear_heartbeat(home.path, "form_failed")


def broken_template(home: Home) -> Purpose | None:
    """Write each mail with the owner's templates, so that a fault is found before a customer's mail meets it."""
    if any(home.path.glob("templates/mail/*")) or any(home.path.glob("translations/*.po")):
        composer, languages = Composer(home), Languages(home.settings.languages, home.path)
        for purpose in Purpose:
            try:
                for language in languages.offered:
                    composer.compose(purpose, "0", 0, _NOBODY, "token" * purpose.has_link, 0, language.code)
            except Exception:  # an owner's template can raise anything
                return purpose
    return None


def clear_files(home: Home) -> None:
    """Take what has been deleted out of the files too.

    Forms wait for a rebuild. So it takes a quiet moment, at most twice a day, unless a day would pass without.
    """
    with home.db.read() as tx:
        requested, rested = tx.marker("rebuild_owed"), abs(tx.now - (tx.marker("rebuilt") or 0)) >= 12 * HOUR
        quiet = all(latest.at < tx.now - 5 * MINUTE for latest in audit.select(tx, "true", 1))
    if requested is not None and ((quiet and rested) or abs(tx.now - requested) >= 23 * HOUR):
        home.db.rebuild()
    home.db.empty_wal(timeout=0.2)
