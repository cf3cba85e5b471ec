"""The clock jumps ahead or steps back, and may then be put right."""

import threading

import pytest

from shopdoor.accounts import requests
from shopdoor.outbox import refusals
from shopdoor.outbox.intents import Request
from shopdoor.outbox.leases import Lease
from shopdoor.sending.run import Run
from tests.support.shop import OTHER_PASSWORD, wait_for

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


@pytest.mark.parametrize("minutes", [1, 6, 30, 60, 90, 23 * 60])
def test_a_step_back_of_under_a_day_ends_nothing_and_holds_up_no_mail(shop, server, minutes):
    ann = shop.customer(ANN)
    server.refusals[CAT] = "450 Greylisted"
    for address in (BOB, CAT, "served@example.com"):
        shop.ask(address)
    shop.send()
    shop.skip(600)
    server.refusals.clear(), server.mails.clear()
    for address in (ANN, BOB, "new@example.com"):
        shop.ask(address)
    shop.skip(-60 * minutes)
    shop.send()
    assert sorted(mail.to for mail in server.mails) == [ANN, BOB, CAT, "new@example.com"]
    assert ann.email == ANN and shop.alerts == []
    assert {shop.visitor().use(mail).status_code for mail in server.mails} == {302}


def test_a_run_that_stays_notices_a_step_back(shop, server):
    run = Run(shop.home, stay=60)
    thread = threading.Thread(target=run.run)
    thread.start()
    try:
        wait_for(lambda: server.connections)
        with shop.home.db.write() as tx:
            requests.request_link(tx, shop.home, ANN, "client", Request(), signup=True)
            shop.skip(-3600)
        wait_for(lambda: server.mails)
    finally:
        run.stop()
        thread.join()
    assert shop.column("SELECT state FROM leases") == ["released"]


@pytest.mark.parametrize("ahead", [2 * DAY, 366 * DAY])
def test_what_was_made_over_a_day_ahead_ends(shop, server, ahead):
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
    shop.send()
    assert shop.visitor().sign_in(ANN).status_code == 302


def test_killed_runs_and_a_pause_stop_no_sending(shop, server, ahead):
    shop.send()
    shop.skip(ahead)
    with shop.home.db.write() as tx:
        refusals.set_fault(tx, "throttle", "rate")
        for _ in range(3):
            Lease(30).take(tx)
    shop.skip(600 - ahead)
    shop.ask(CAT)
    shop.send()
    shop.skip(60)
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
            Lease(30).take(tx)
    shop.skip(-DAY)
    shop.ask(CAT)
    for _ in range(2):
        shop.send()
        shop.skip(3600)
    assert len(server.mails) == 1
