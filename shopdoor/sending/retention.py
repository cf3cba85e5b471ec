"""Closing what has expired and deleting what is no longer kept, one small transaction at a time."""

from collections.abc import Callable

from shopdoor import audit
from shopdoor.accounts import customers
from shopdoor.clock import DAY, HOUR
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.outbox import intents

BATCH = 50
UNCONFIRMED_KEPT = 7 * DAY
_SMALL_DATABASE = 4 << 20  # a rebuild of this much holds the write lock for a few milliseconds


class Retention:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._forgotten: list[str] = []  # addresses deleted, but perhaps still in the files

    def sweep(self) -> bool:
        """Apply one batch of each rule. True if more remains."""
        more = False
        rules: list[Callable[[Tx], int]] = [self._expire, self._forget, self._purge_outbox, self._purge_rest]
        for rule in rules:
            with self._home.db.write() as tx:
                more |= rule(tx) >= BATCH
        if more:
            self._home.db.checkpoint()
        elif self._forgotten:
            self.scrub(patience=0)
        return more

    def scrub(self, patience: float) -> None:
        db = self._home.db
        if not db.empty_wal(patience):
            return
        if self._forgotten and db.path.stat().st_size < _SMALL_DATABASE and db.occurrences(self._forgotten):
            db.rebuild(patience)
        self._forgotten.clear()

    def _expire(self, tx: Tx) -> int:
        expired = tx.all(
            """SELECT intents.id, account_id, email, accounts.state
               FROM intents JOIN accounts ON accounts.id = account_id
               WHERE intents.state = 'active' AND expires_at <= :now LIMIT :batch""",
            batch=BATCH,
        )
        for intent in expired:
            intents.expire(tx, intent.id)
            if intent.state == "stranger":
                self._remove(tx, intent.account_id, intent.email)
        return len(expired)

    def _forget(self, tx: Tx) -> int:
        stale = tx.all(
            f"""SELECT id, email, state FROM accounts
                WHERE (state IN ('stranger', 'unconfirmed')) = 1
                  AND created_at < :now - :kept AND asked_at < :now - :kept AND NOT EXISTS
                    (SELECT 1 FROM intents WHERE account_id = accounts.id
                                             AND {intents.LINK_STANDS} AND expires_at > :now)
                LIMIT :batch""",
            kept=UNCONFIRMED_KEPT,
            batch=BATCH,
        )
        for account in stale:
            self._remove(tx, account.id, account.email)
            if account.state == "unconfirmed":
                audit.record(tx, audit.Event.forgotten, account.id)
        return len(stale)

    def _remove(self, tx: Tx, account_id: int, email: str) -> None:
        customers.remove(tx, account_id)
        self._forgotten = [*self._forgotten[-9999:], email]

    def _purge_outbox(self, tx: Tx) -> int:
        before = tx.now - self._home.settings.attempt_retention_days * DAY
        # A superseded link works until it expires, so its row must stay that long.
        closed = "SELECT id FROM intents WHERE closed_at < :before AND (state <> 'superseded' OR expires_at < :now)"
        ended = "SELECT id FROM leases WHERE state IN ('released', 'recovered') AND expires_at < :before"
        purged = max(
            tx.run(f"DELETE FROM intents WHERE id IN ({closed} LIMIT :batch)", before=before, batch=BATCH),
            tx.run(f"DELETE FROM leases WHERE id IN ({ended} LIMIT :batch)", before=before, batch=BATCH),
        )
        if 0 < purged < BATCH:
            tx.run("DELETE FROM tallies WHERE n = 0")
        return purged

    def _purge_rest(self, tx: Tx) -> int:
        batch = 4 * BATCH
        first = "SELECT * FROM signup_mails ORDER BY attempt_id LIMIT :batch"
        return max(
            tx.run(
                "DELETE FROM limits WHERE key IN (SELECT key FROM limits WHERE expires_at <= :now LIMIT :batch)",
                batch=BATCH,
            ),
            tx.run(
                """DELETE FROM signins WHERE token_hash IN
                       (SELECT token_hash FROM signins WHERE expires_at <= :now LIMIT :batch)""",
                batch=BATCH,
            ),
            tx.run(
                f"DELETE FROM signup_mails WHERE attempt_id IN (SELECT attempt_id FROM ({first}) WHERE at <= :since)",
                since=tx.now - HOUR,
                batch=batch,
            ),
            audit.purge(tx, tx.now - self._home.settings.audit_retention_days * DAY, batch),
        )
