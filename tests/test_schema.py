"""The database refuses what a bug in Python might try."""

import sqlite3
import statistics

import pytest

from shopdoor.database import DatabaseProblem

INTENT = """INSERT INTO intents (account_id, purpose, generation, token_hash, mailed, priority, created_at, asked_at,
                                 expires_at, state, closed_at) VALUES (1, 'verify', {}, x'01', 1, 1, 0, 0, 0, {})"""
ATTEMPT = "INSERT INTO attempts (intent_id, mail, lease_id, replay, started_at) VALUES ({}, 1, {}, 0, 0)"


@pytest.mark.parametrize(
    "statements",
    [
        [INTENT.format(2, "'active', NULL")],
        [INTENT.format(1, "'expired', 1")],
        [ATTEMPT.format(1, 2), ATTEMPT.format(1, 2)],
        [ATTEMPT.format(1, 1)],
        [ATTEMPT.format(2, 2)],
        ["UPDATE intents SET token_hash = x'02' WHERE id = 1"],
        ["UPDATE intents SET expires_at = 0"],
        ["UPDATE intents SET state = 'used', closed_at = 1, due_at = NULL", "UPDATE intents SET state = 'used'"],
        ["UPDATE attempts SET outcome = 'accepted'"],
        ["INSERT INTO resolutions VALUES (1, 'found', 0, NULL, NULL)", "UPDATE resolutions SET kind = 'absent'"],
        ["INSERT INTO accounts (email, state, created_at) VALUES ('ANN@example.com', 'active', 0)"],
        ["UPDATE accounts SET password_hash = 'x'"],
        ["UPDATE audit SET event = 'x'"],
        ["DELETE FROM audit"],
    ],
)
def test_the_last_statement_is_refused(shop, server, statements):
    server.script.append("drop")
    shop.ask("ann@example.com")
    shop.ask("stranger@example.com", signup=False)
    shop.send()
    for statement in ["INSERT INTO leases VALUES (2, 'held', 0, 0, 0)", *statements[:-1]]:
        shop.sql(statement)
    with pytest.raises(sqlite3.IntegrityError):
        shop.sql(statements[-1])


def test_a_request_commits_whole_or_not_at_all(shop):
    shop.sql("CREATE TRIGGER broken BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'no'); END")
    with pytest.raises(DatabaseProblem):
        shop.ask("ann@example.com")
    assert [shop.sql(f"SELECT * FROM {table}") for table in ("accounts", "intents", "payloads")] == [[], [], []]


def test_every_connection_is_durable_and_deletes_securely(shop):
    with shop.home.db.write() as tx:
        pragmas = [
            tx.value(f"PRAGMA {name}") for name in ("journal_mode", "synchronous", "secure_delete", "foreign_keys")
        ]
    assert pragmas == ["wal", 2, 1, 1]


@pytest.mark.parametrize("earlier", [[], [False], [True], [False, "send"], [True, "send"], [False, True]], ids=str)
@pytest.mark.parametrize("signup", [True, False])
def test_a_request_writes_as_many_pages_for_a_known_address_as_for_an_unknown_one(shop, signup, earlier):
    """The commit takes most of a request's time, so this is what keeps the times equal. A median leaves out splits."""
    wal, kinds = shop.path / "shopdoor.sqlite3-wal", ("active", "disabled", "unknown")
    addresses = [(kind, f"{number}.{kind}@example.com") for number in range(9) for kind in kinds]
    for kind, address in addresses:
        if kind != "unknown":
            shop.sql("INSERT INTO accounts (email, state, created_at, asked_at) VALUES (?, ?, 1, 1)", address, kind)
    for step in earlier:
        for _, address in addresses:
            shop.send() if step == "send" else shop.ask(address, signup=step)
    written = {kind: [] for kind in kinds}
    for kind, address in addresses:
        shop.skip(1)
        assert shop.home.db.empty_wal()
        shop.ask(address, signup)
        written[kind].append(wal.stat().st_size // 2048)
    assert len({statistics.median(pages) for pages in written.values()}) == 1, written
