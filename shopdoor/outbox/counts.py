"""Counts over the rows that are retained. Intents that are never mailed are in none of them."""

from shopdoor.database import Tx


def outcomes(tx: Tx, start: int = 0, end: int = 2**62) -> dict[str, int]:
    """Of the attempts that began in this period."""
    count = """SELECT count(*) FROM attempts
               WHERE outcome <> 'submitting' AND outcome = :outcome AND started_at >= :start AND started_at < :end"""
    return {each: tx.value(count, outcome=each, start=start, end=end) for each in ("accepted", "not_sent", "unknown")}


def totals(tx: Tx, outstanding: int) -> dict[str, int]:
    [(intents, used)] = tx.tuples("SELECT count(*), count(*) FILTER (WHERE state = 'used') FROM intents WHERE mailed")
    return {
        "intents": intents,
        "outstanding": outstanding,
        "attempts": tx.value("SELECT count(*) FROM attempts"),
        **outcomes(tx),
        "unknown_unsettled": tx.value("SELECT count(*) FROM attempts WHERE outcome = 'unknown' AND settled = 0"),
        "redemptions": used,
        "leases_recovered": leases_recovered(tx, 0),
    }


def leases_recovered(tx: Tx, since: int) -> int:
    return int(tx.value("SELECT count(*) FROM leases WHERE state = 'recovered' AND expires_at > :t", t=since))


def expired_unsent(tx: Tx, since: int) -> int:
    count = "SELECT count(*) FROM intents WHERE state = 'unsent' AND closed_at > :since AND closed_at <= :now"
    return int(tx.value(count, since=since))


def mailed_links(tx: Tx, start: int, end: int) -> list[tuple[str, bool]]:
    """For the newest signup and reset links accepted in this period: the address's domain, and if it was opened."""
    links = tx.tuples(
        """SELECT lower(substr(email, instr(email, '@') + 1)), opened_at NOT NULL OR intents.state = 'used'
           FROM (SELECT intent_id, started_at FROM attempts
                 WHERE outcome <> 'submitting' AND outcome = 'accepted' AND started_at BETWEEN :start AND :end
                 ORDER BY started_at DESC LIMIT 1000)
           JOIN intents ON intents.id = intent_id JOIN accounts ON accounts.id = account_id
           WHERE purpose IN ('verify', 'reset') GROUP BY intent_id ORDER BY max(started_at) DESC""",
        start=start,
        end=end,
    )
    return [(domain, bool(opened)) for domain, opened in links]
