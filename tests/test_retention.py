"""Keeping little: each rule of docs/data.md, and erasure."""

import fcntl
import os
import sqlite3
from contextlib import closing

import pytest

from shopdoor import database
from shopdoor.accounts import customers
from shopdoor.database import try_lock
from tests.support.shop import PASSWORD, text_of, wait_for

ANN, HOUR, DAY = "ann.unusual@example.com", 3600, 86400


def rows(shop, *tables):
    return [shop.column(f"SELECT count(*) FROM {table}")[0] for table in tables]


def after(shop, seconds):
    shop.skip(seconds)
    shop.send()


def an_hour_after(shop, seconds):
    """History goes only once the clock has kept to its new time for an hour."""
    after(shop, seconds)
    after(shop, HOUR)


def test_a_stranger_goes_with_its_intent_and_an_unconfirmed_account_after_a_week(shop):
    shop.ask("stranger@example.com", signup=False)
    shop.ask(ANN)
    after(shop, 0)
    after(shop, DAY - 60)
    assert shop.files_holding("stranger@") and rows(shop, "accounts", "payloads") == [2, 2]
    after(shop, 120)
    assert shop.files_holding("stranger@") == [] and rows(shop, "accounts", "payloads") == [1, 0]
    an_hour_after(shop, 6 * DAY - HOUR - 120)
    assert shop.files_holding(ANN)
    an_hour_after(shop, HOUR)
    assert shop.files_holding(ANN) == [] and shop.events[-1] == "forgotten"


def test_no_byte_of_an_expired_address_or_payload_stays(shop):
    shop.configure(link_mails_per_hour=1)
    addresses = [f"gone-{number * 7919 % 1500}@example.com" for number in range(1500)]
    for address in addresses:
        shop.ask(address, signup=False)
    payloads = shop.column("SELECT sealed FROM payloads")
    after(shop, DAY + 1)
    assert shop.files_holding("gone-") == []
    shop.home.close()
    content = b"".join(file.read_bytes() for file in shop.path.glob("shopdoor.sqlite3*"))
    assert not any(payload in content for payload in payloads)


def test_attempts_and_audit_each_keep_their_own_schedule(shop, server):
    server.script.append("drop")
    shop.customer(ANN)
    outbox = ("intents", "attempts", "resolutions")
    an_hour_after(shop, 30 * DAY - 2 * HOUR)
    assert rows(shop, *outbox, "audit", "limits") == [1, 1, 1, 2, 0]
    an_hour_after(shop, 2 * HOUR)
    assert rows(shop, *outbox, "audit", "signins", "link_mails", "leases") == [0, 0, 0, 2, 0, 0, 4]
    assert not any(shop.counts.values())
    an_hour_after(shop, 335 * DAY)
    assert rows(shop, "audit", "accounts") == [0, 1]


def test_a_short_audit_schedule_does_not_bring_a_second_mail(shop, server):
    shop.configure(audit_retention_days=1, verify_lifetime=3 * DAY)
    shop.ask(ANN)
    after(shop, 0)
    an_hour_after(shop, 2 * DAY)
    assert (shop.events, len(server.mails)) == ([], 1)
    assert shop.visitor().use(server.mails[0]).status_code == 302


def by_command(shop, ann):
    assert "Pass --yes" in shop.cli("erase", ANN).stderr and ann.email == ANN
    assert shop.cli("erase", ANN.upper(), "--yes").stdout == "Erased.\n"


def by_admin(shop, ann):
    shop.admin().post("/admin/customers/1/erase")


def by_customer(shop, ann):
    assert "not your current password" in text_of(ann.post("/delete-account", password="wrong"))
    ann.post("/delete-account", password=PASSWORD)


@pytest.mark.parametrize("erase", [by_command, by_admin, by_customer])
def test_erasing_leaves_no_byte_of_the_address_and_stops_its_mail(shop, server, erase):
    ann = shop.customer(ANN)
    bob = shop.customer("bob@example.com")
    shop.ask(ANN)
    [password_hash] = shop.column("SELECT password_hash FROM accounts WHERE id = 1")
    erase(shop, ann)
    assert shop.files_holding(ANN, password_hash) == []
    shop.send()
    assert (len(server.mails), ann.email, bob.email) == (2, None, "bob@example.com")
    assert {"signup_asked", "confirmed", "erased"} <= set(shop.column("SELECT event FROM audit WHERE account_id = 1"))
    shop.customer(ANN)
    assert shop.column("SELECT id FROM accounts WHERE email = ?", ANN) > [2]


def test_a_long_reader_delays_the_clean_up_but_blocks_nobody(shop):
    ann = shop.customer(ANN)
    with closing(sqlite3.connect(shop.home.db.path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM accounts").fetchall()
        assert ann.post("/delete-account", password=PASSWORD).status_code == 302
        shop.ask("bob@example.com")
        assert shop.files_holding(ANN)
    shop.send()
    wait_for(lambda: shop.files_holding(ANN) == [])


def leave_stale_copy(shop):
    with closing(sqlite3.connect(shop.home.db.path)) as careless:
        careless.executescript(
            f"""PRAGMA secure_delete = OFF; CREATE TABLE split (email);
                INSERT INTO split VALUES ('padded {ANN}'), ('kept'); DELETE FROM split WHERE rowid = 1"""
        )


def test_the_command_removes_a_stale_copy_at_once(shop):
    ann = shop.customer(ANN)
    leave_stale_copy(shop)
    by_command(shop, ann)
    assert shop.files_holding(ANN) == []


def by_expiry(shop, ann):
    shop.sql("UPDATE accounts SET state = 'unconfirmed', password_hash = NULL")
    after(shop, 8 * DAY)


def by_changing_address(shop, ann):
    ann.post("/change-address", email="new@example.com", password=PASSWORD)
    shop.send()
    ann.use(shop.server.mails[-1])


@pytest.mark.parametrize("erase", [by_admin, by_customer, by_expiry, by_changing_address])
def test_the_sender_removes_a_stale_copy_at_a_quiet_moment_whatever_the_size(shop, erase, monkeypatch):
    ann = shop.customer(ANN)
    shop.sql("CREATE TABLE ballast AS SELECT zeroblob(5000000)")
    leave_stale_copy(shop)
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "")
        erase(shop, ann)
        for _ in range(2):
            after(shop, 2 * HOUR)
    assert shop.files_holding(ANN) == []


def test_a_shop_that_is_never_quiet_rebuilds_within_a_day_and_only_once(shop):
    ann = shop.customer(ANN)
    leave_stale_copy(shop)
    by_customer(shop, ann)
    rebuilds = set()
    for _ in range(23):
        assert shop.files_holding(ANN)
        shop.skip(HOUR)
        shop.ask("bob@example.com")
        shop.send()
    assert shop.files_holding(ANN) == []
    for _ in range(2):
        rebuilds.update(shop.column("PRAGMA schema_version"))
        after(shop, 13 * HOUR)
    assert rebuilds == set(shop.column("PRAGMA schema_version"))


def test_a_stale_copy_that_a_reader_keeps_from_the_command_goes_with_the_next_run(shop, monkeypatch):
    shop.customer(ANN)
    leave_stale_copy(shop)
    monkeypatch.setattr(customers, "READER_TIMEOUT", 0.1)
    with closing(sqlite3.connect(shop.home.db.path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM accounts").fetchall()
        assert not customers.erase_now(shop.home, ANN)
    shop.send()
    assert shop.files_holding(ANN) == []


def test_no_checkpoint_runs_without_the_write_lock(shop, monkeypatch):
    connect, lock_was_free = database.connect, []

    def note_checkpoint(statement):
        if "wal_checkpoint" in statement:
            folder = os.open(shop.path, os.O_RDONLY)
            lock_was_free.append(try_lock(folder, fcntl.LOCK_EX))
            os.close(folder)

    def traced(path):
        connection = connect(path)
        connection.set_trace_callback(note_checkpoint)
        return connection

    monkeypatch.setattr(database, "connect", traced)
    shop.configure()
    for number in range(120):
        shop.ask(f"c{number}@example.com", signup=False)
    by_customer(shop, shop.customer(ANN))
    after(shop, DAY + 1)
    assert set(lock_was_free) == {False}
