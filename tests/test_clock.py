"""The clock runs ahead for some minutes, and is then put right."""

import pytest

from shopdoor.outbox import faults, leases
from tests.support.shop import OTHER_PASSWORD

ANN, BOB, CAT = "ann@example.com", "bob@example.com", "cat@example.com"
DAY = 86400


@pytest.fixture(params=[DAY // 2, DAY, 366 * DAY])
def ahead(request):
    return request.param


def test_a_jump_deletes_no_history_and_ends_no_sign_in(shop, ahead):
    shop.configure(attempt_retention_days=1, audit_retention_days=1)
    ann = shop.customer(ANN)
    shop.ask(BOB)
    shop.send()
    history = shop.events, shop.outcomes, shop.column("SELECT email FROM accounts")
    for seconds in (ahead, 600, 600, -ahead, 600):
        shop.skip(seconds)
        shop.send()
    assert (shop.events, shop.outcomes, shop.column("SELECT email FROM accounts")) == history
    assert ann.email == ANN


@pytest.mark.parametrize("sender_first", [True, False])
def test_whoever_asks_again_gets_a_mail(shop, server, ahead, sender_first):
    shop.configure(verify_lifetime=3 * DAY)
    shop.ask(ANN)
    shop.send()
    shop.skip(ahead)
    for address in (ANN, BOB):
        shop.ask(address)
    shop.send()
    shop.skip(600 - ahead)
    if sender_first:
        shop.send()
    server.mails.clear()
    for address in (ANN, BOB):
        shop.ask(address)
    shop.send()
    assert sorted(mail.to for mail in server.mails) == [ANN, BOB]
    assert [shop.visitor().use(mail).status_code for mail in server.mails] == [302, 302]
    assert shop.alerts == []


def test_no_link_or_sign_in_outlives_its_lifetime(shop, server, ahead):
    shop.customer(ANN)
    shop.skip(ahead)
    shop.ask(ANN, signup=False)
    shop.send()
    visitor = shop.visitor()
    visitor.sign_in(ANN)
    shop.skip(3700 - ahead)
    for _ in range(2):
        assert shop.visitor().use(server.mails[-1], OTHER_PASSWORD).status_code != 302
        shop.send()
        shop.skip(ahead - 3600)  # to the time that they were made at
    shop.offset = (30 * DAY + 60) * 1000
    assert visitor.email is None


def test_a_right_password_is_not_locked_out(shop, ahead):
    shop.customer(ANN)
    shop.skip(ahead)
    for _ in range(11):
        shop.visitor().sign_in(ANN, "wrong")
    shop.skip(900 - ahead)
    assert shop.visitor().sign_in(ANN).status_code == 302


def test_killed_runs_and_a_pause_stop_no_sending(shop, server, ahead):
    shop.send()
    shop.skip(ahead)
    with shop.home.db.write() as tx:
        faults.report(tx, "rate", "rate")
        for _ in range(3):
            leases.take(tx, 30_000, 0)
    shop.skip(600 - ahead)
    assert shop.alerts == ["no_run"]
    shop.ask(CAT)
    shop.send()
    assert len(server.mails) == 1
    shop.skip(3600)
    shop.send()
    assert shop.alerts == []


def test_a_clock_that_is_behind_for_some_minutes_costs_nothing(shop, server, ahead):
    shop.configure(attempt_retention_days=1, audit_retention_days=1)
    for _ in range(2):
        shop.send()
        shop.skip(3600)
    ann = shop.customer(ANN)
    shop.ask(BOB)
    history = shop.sql("SELECT * FROM attempts")
    for seconds in (-ahead, 600, ahead):
        shop.skip(seconds)
        shop.send()
    assert shop.visitor().use(server.to(BOB)[0]).status_code == 302
    for _ in range(3):
        shop.skip(3600)
        shop.send()
    assert ann.email == ANN and shop.sql("SELECT * FROM attempts")[:1] == history


def test_a_clock_that_ran_ahead_for_hours_is_recovered_from_an_hour_after(shop, server):
    shop.skip(DAY)
    for _ in range(3):
        shop.skip(3600)
        shop.send()
    with shop.home.db.write() as tx:
        for _ in range(3):
            leases.take(tx, 30_000, 0)
    shop.skip(-DAY)
    shop.ask(CAT)
    for _ in range(2):
        shop.send()
        shop.skip(3600)
    assert len(server.mails) == 1
