"""Rate limits. They live in SQLite, so they hold across workers, and their keys name nobody."""

from shopdoor import audit
from shopdoor.clock import DAY, HOUR, MINUTE, SECOND, doubling
from shopdoor.database import Tx
from shopdoor.home import Home

FREE_GUESSES = 10


class TooMany(Exception):
    def __init__(self, wait: int) -> None:
        self.seconds = max(1, -(-wait // SECOND))


def spend(tx: Tx, home: Home, allowance: str, most: int, period: int) -> int:
    """Return how much is spent in this period, or raise TooMany. That rolls back, so a refusal writes nothing."""
    [(count, expires_at)] = tx.tuples(
        """INSERT INTO limits VALUES (:key, 1, :now + :period) ON CONFLICT DO UPDATE SET
               count = iif(expires_at > :now, count + 1, 1),
               expires_at = iif(expires_at > :now, expires_at, excluded.expires_at)
           RETURNING count, expires_at""",
        key=home.keys.limit(allowance),
        period=period,
    )
    if count > most:
        raise TooMany(expires_at - tx.now)
    return int(count)


def refund(tx: Tx, home: Home, allowance: str) -> None:
    tx.run("UPDATE limits SET count = max(count - 1, 0) WHERE key = :key", key=home.keys.limit(allowance))


def count_post(tx: Tx, home: Home, form: str, client: str) -> int:
    count = spend(tx, home, f"post {form} {client}", home.settings.client_limit, HOUR)
    if count == home.settings.client_limit:
        audit.record(tx, audit.Event.client_limited)
    return count


def guess_key(home: Home, realm: str, address: str, *, known_browser: bool = False) -> bytes:
    """A browser that has known the password counts apart, so that a guesser elsewhere cannot keep it out."""
    return home.keys.limit(f"guess {realm} {known_browser} {address.lower()}")


def count_guess(tx: Tx, key: bytes) -> None:
    """Count before checking the password, so that parallel guesses gain nothing."""
    select = "SELECT count, expires_at - :day FROM limits WHERE key = :key AND expires_at > :now"
    count, last_guess = next(iter(tx.tuples(select, key=key, day=DAY)), (0, 0))
    wait = last_guess + doubling(count - FREE_GUESSES + 1, 30 * SECOND, 15 * MINUTE) - tx.now
    if count >= FREE_GUESSES and wait > 0:
        raise TooMany(wait)
    tx.run("REPLACE INTO limits VALUES (:key, :count, :now + :day)", key=key, count=count + 1, day=DAY)
    if count + 1 == FREE_GUESSES:
        audit.record(tx, audit.Event.guessing_slowed)


def forget_guesses(tx: Tx, key: bytes) -> None:
    tx.run("DELETE FROM limits WHERE key = :key", key=key)


def forget_all_guesses(tx: Tx, home: Home, realm: str, address: str) -> None:
    for known_browser in (False, True):
        forget_guesses(tx, guess_key(home, realm, address, known_browser=known_browser))
