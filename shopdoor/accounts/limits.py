"""Rate limits. They live in SQLite, so they hold across workers, and their keys name nobody."""

from shopdoor import audit
from shopdoor.clock import DAY, HOUR, MINUTE, SECOND, SLACK, doubling
from shopdoor.database import Tx
from shopdoor.home import Home

FREE_GUESSES = 10


class TooMany(Exception):
    def __init__(self, wait: int) -> None:
        self.seconds = max(1, -(-wait // SECOND))


def _post_key(home: Home, form: str, client: str) -> bytes:
    return home.keys.limit(f"post {form} {client}")


def count_post(tx: Tx, home: Home, form: str, client: str) -> int:
    """Return the client's posts this hour, or raise TooMany. That rolls back, so a refusal writes nothing."""
    [(count, expires_at)] = tx.tuples(
        """INSERT INTO limits VALUES (:key, 1, :now + :window) ON CONFLICT DO UPDATE SET
               count = iif(expires_at - :now BETWEEN 1 AND :window + :slack, count + 1, 1),
               expires_at = iif(expires_at - :now BETWEEN 1 AND :window + :slack, expires_at, excluded.expires_at)
           RETURNING count, expires_at""",
        key=_post_key(home, form, client),
        window=HOUR,
        slack=SLACK,
    )
    if count > home.settings.client_limit:
        raise TooMany(expires_at - tx.now)
    if count == home.settings.client_limit:
        audit.record(tx, audit.Event.client_limited)
    return int(count)


def refund_post(tx: Tx, home: Home, form: str, client: str) -> None:
    """For a post that proved a password or a link: many customers may share one office's or network's address."""
    tx.run("UPDATE limits SET count = max(count - 1, 0) WHERE key = :key", key=_post_key(home, form, client))


def guess_key(home: Home, realm: str, address: str, *, trusted_browser: bool = False) -> bytes:
    """A browser that has known the password counts apart, so that a guesser elsewhere cannot keep it out."""
    return home.keys.limit(f"guess {realm} {trusted_browser} {address.lower()}")


def count_guess(tx: Tx, key: bytes) -> None:
    """Count before checking the password, so that parallel guesses gain nothing."""
    counted = tx.tuples("SELECT count, expires_at - :day FROM limits WHERE key = :key", key=key, day=DAY)
    count, last_guess = next((each for each in counted if tx.now - DAY < each[1] <= tx.now + SLACK), (0, 0))
    wait = last_guess + doubling(count - FREE_GUESSES + 1, 30 * SECOND, 15 * MINUTE) - tx.now
    if count >= FREE_GUESSES and wait > 0:
        raise TooMany(wait)
    tx.run("REPLACE INTO limits VALUES (:key, :count, :now + :day)", key=key, count=count + 1, day=DAY)
    if count + 1 == FREE_GUESSES:
        audit.record(tx, audit.Event.guessing_slowed)


def forget_guesses(tx: Tx, key: bytes) -> None:
    tx.run("DELETE FROM limits WHERE key = :key", key=key)


def forget_all_guesses(tx: Tx, home: Home, realm: str, address: str) -> None:
    for trusted_browser in (False, True):
        forget_guesses(tx, guess_key(home, realm, address, trusted_browser=trusted_browser))


def purge(tx: Tx, limit: int) -> int:
    over = f"SELECT key FROM limits WHERE expires_at <= :now OR expires_at > :now + {DAY + SLACK} LIMIT :limit"
    return tx.run(f"DELETE FROM limits WHERE key IN ({over})", limit=limit)
