"""The sender against loopback servers that refuse, throttle and hang as real relays do."""

import sqlite3
import threading
import time

import pytest

from shopdoor.outbox.refusals import Throttle
from shopdoor.sending import connections
from tests.support.limiters import AtOnce, SlidingWindow
from tests.support.mail_server import MailServer
from tests.support.shop import StillShop, free_port, sign_up, wait_for

ANN, OLD, SHOP = "ann@example.com", "old@example.org", "shop@example.com"
TYPO = "550 5.1.1 The mailbox does not exist"
DAY = 86400


@pytest.fixture
def shop(tmp_path, server, cleanup):
    return cleanup(StillShop(tmp_path / "home", server))


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(Throttle, "FIRST_GAP", 11)
    monkeypatch.setattr(Throttle, "LONGEST_GAP", 50)


def refuse_all(server, at, reply, but=()):
    server.refuse = lambda phase, recipient, carried: phase == at and recipient not in but and reply


def each_got_one(server, addresses):
    return sorted(mail.to for mail in server.mails if mail.to != OLD) == sorted(addresses)


def health(shop):
    return shop.visitor().open("/health").status_code


def runs(shop, count, seconds=60):
    """What /health says after each."""
    statuses = []
    for _ in range(count):
        shop.send()
        statuses.append(health(shop))
        shop.skip(seconds)
    return statuses


@pytest.mark.parametrize("has_sent", [True, False])
@pytest.mark.parametrize("mails", [1, 20])
@pytest.mark.parametrize(
    ("phase", "reply", "but"),
    [
        ("RCPT", TYPO, []),
        ("RCPT", "550 Das geht heute nicht", []),
        ("RCPT", '550 Outgoing mail from "example.com" has been suspended.', [SHOP]),
        ("RCPT", "454 4.7.1 Relay access denied", [SHOP]),
        ("RCPT", "550 5.7.54 SMTP; Unable to relay recipient in non-accepted domain", [SHOP]),
        ("MAIL", "553 5.7.1 Sender not yours", []),
        ("END", "554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException", []),
        ("END", "454 Throttling failure: Daily message quota exceeded.", []),
    ],
)
def test_a_refusal_of_the_shop_is_an_outage_while_it_lasts_and_loses_no_mail(
    shop, server, phase, reply, but, mails, has_sent
):
    if has_sent:
        shop.customer(OLD)
    addresses = sign_up(shop, mails)
    refuse_all(server, phase, reply, but)
    assert runs(shop, 6, 3600) == [503] * 6
    assert shop.counts["outstanding"] == mails and len(shop.outcomes) <= 6 * 12 + 1
    refuse_all(server, None, None)
    assert runs(shop, 1) == [200] and each_got_one(server, addresses)


def test_after_an_outage_that_a_check_can_see_mail_leaves_with_the_next_run(shop, server):
    shop.customer(OLD)
    shop.ask(OLD, signup=False)
    refuse_all(server, "RCPT", TYPO, but=[SHOP])
    assert runs(shop, 45) == [503] * 45
    refuse_all(server, None, None)
    assert runs(shop, 1) == [200] and shop.outcomes[-1] == "accepted"


def test_a_refusal_that_begins_in_mid_flow_loses_nothing(shop, server):
    addresses = sign_up(shop, 60)
    server.refuse = lambda phase, recipient, carried: phase == "RCPT" and len(server.mails) >= 20 and TYPO
    assert runs(shop, 5)[-1] == 503
    refuse_all(server, None, None)
    assert runs(shop, 1) == [200] and each_got_one(server, addresses)


@pytest.mark.parametrize(("reply", "seconds"), [("552 No", 0), (TYPO, 0), ("451 4.3.0 Local error", 301)])
@pytest.mark.parametrize("people", [2, 3, 130])
def test_refusals_after_the_message_are_an_outage_once_they_meet_three_people(
    shop, server, quick, reply, seconds, people
):
    addresses = sign_up(shop, people)
    refuse_all(server, "END", reply)
    assert runs(shop, 2, seconds)[-1] == (200 if people < 3 else 503)
    assert len(shop.outcomes) < 70, "the whole queue is not tried"
    refuse_all(server, None, None)
    shop.skip(120)
    assert runs(shop, 1) == [200] and each_got_one(server, addresses)


@pytest.mark.parametrize("has_sent", [True, False])
@pytest.mark.parametrize("reply", [TYPO, "550 5.4.1 Recipient address rejected: Access denied"])
def test_addresses_that_do_not_exist_end_alone(shop, server, reply, has_sent):
    if has_sent:
        shop.customer(OLD)
    addresses = sign_up(shop, 30)
    server.refusals = dict.fromkeys(addresses[:10], reply)
    assert runs(shop, 2) == [200, 200] and each_got_one(server, addresses[10:])
    assert (shop.counts["outstanding"], shop.counts["not_sent"]) == (0, 10)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [("550 mailbox unavailable", "barred"), ("552 5.2.2 Mailbox full", "mailbox_full"), ("450 Greylisted", "busy")],
)
def test_a_refused_recipient_gets_at_most_35_tries_a_day_and_raises_nothing(shop, server, reply, reason):
    server.refusals[ANN] = reply
    shop.ask(ANN)
    while due := shop.column("SELECT due_at FROM intents WHERE due_at < expires_at"):
        shop.skip((due[0] - shop.now()) / 1000)
        assert runs(shop, 2, 0) == [200, 200]
    starts = shop.column("SELECT (started_at - min(started_at) OVER ()) / 1000 FROM attempts")
    assert starts[:5] == [0, 15, 45, 105, 225] and 30 < len(starts) <= 35
    shop.skip(3600)
    shop.send()
    assert set(shop.column("SELECT reason FROM attempts")) == {reason} and health(shop) == 200


def test_a_reset_gets_a_last_try_while_its_link_can_be_used(shop, server):
    shop.customer(OLD)
    shop.ask(OLD, signup=False)
    server.fate = lambda recipient: "552 No"
    runs(shop, 50)
    server.fate = lambda recipient: 0
    runs(shop, 5)
    assert shop.visitor().use(server.mails[1]).status_code == 302


@pytest.mark.parametrize("at", ["RCPT", "END"])
def test_typos_days_apart_are_no_outage_and_keep_their_reason(shop, server, at):
    server.refuse = lambda phase, recipient, carried: phase == at and recipient != SHOP and "550 mailbox unavailable"
    for day in range(3):
        shop.ask(f"typo{day}@example.com")
        assert runs(shop, 3, DAY) == [200] * 3
    assert len(set(shop.column("SELECT reason FROM attempts"))) == 1
    with pytest.raises(sqlite3.IntegrityError):
        shop.sql("UPDATE attempts SET reason = 'policy'")


def test_a_control_that_has_gone_bad_is_no_outage(shop, server):
    for address in (OLD, "old@example.net"):
        shop.customer(address)
    server.refusals[OLD] = TYPO
    assert runs(shop, 6) == [200] * 6


@pytest.mark.parametrize("reply", [TYPO, "554 5.7.1 Relay access denied", "450 4.7.1 Sending quota exceeded"])
def test_an_account_at_the_shops_own_domain_does_not_hide_a_suspension(shop, server, reply):
    for address in ("owner@example.com", OLD, "old@example.net"):
        shop.customer(address)
    server.refuse = lambda phase, recipient, carried: phase == "RCPT" and "@example.com" not in recipient and reply
    shop.ask("new@example.org")
    assert runs(shop, 8)[-1] == 503
    refuse_all(server, None, None)
    shop.skip(300)
    assert runs(shop, 1) == [200] and server.to("new@example.org")


def test_a_typo_that_was_once_taken_is_no_proof_against_the_shop(shop, server):
    shop.ask("typo@example.net")
    shop.send()
    server.refusals = {"typo@example.net": "550 5.1.1 Suppressed", OLD: "450 Greylisted"}
    shop.ask(OLD)
    assert runs(shop, 6) == [200] * 6
    del server.refusals[OLD]
    assert runs(shop, 6) == [200] * 6 and server.to(OLD)


def test_a_due_check_does_not_make_mail_wait_for_a_slow_answer(shop, server, monkeypatch):
    monkeypatch.setattr(connections, "STALLED_AFTER", 10**6)
    shop.configure(lease_seconds=600)
    server.script.append("hang")
    shop.ask(ANN)
    run = threading.Thread(target=shop.send)
    run.start()
    try:
        wait_for(lambda: server.mails)
        shop.skip(300)
        time.sleep(1.5)  # the run looks once a second whether a check is due
        shop.ask(OLD)
        wait_for(lambda: server.to(OLD))
    finally:
        server.release()
        run.join()


def test_a_sender_address_that_is_no_mailbox_is_no_outage(shop, server):
    server.refusals = {SHOP: None, ANN: TYPO}
    server.refuse = lambda phase, recipient, carried: phase == "RCPT" and recipient == SHOP and TYPO
    assert runs(shop, 1) == [200]
    shop.admin()
    shop.ask(ANN)
    assert runs(shop, 2) == [200, 200]


@pytest.mark.parametrize("has_sent", [True, False])
def test_a_busy_domain_holds_up_no_other_mail(shop, server, has_sent):
    if has_sent:
        shop.customer("first@busy.example")
    reply = "450 4.7.1 Too many messages for this recipient domain"
    server.refuse = lambda phase, recipient, carried: phase == "RCPT" and "@busy." in recipient and reply
    sign_up(shop, 12, "busy.example")
    shop.ask(ANN)
    assert runs(shop, 1) == [200] and len(server.to(ANN)) == 1
    assert runs(shop, 10) == [200] * 10
    assert set(shop.column("SELECT reason FROM attempts")) == {"busy", None}


@pytest.mark.parametrize("trouble", ["down", "MAIL", "RCPT"])
def test_health_does_not_tell_a_customer_from_a_stranger(tmp_path, server, cleanup, trouble):
    def after_asking_for(address):
        refuse_all(server, None, None)
        shop = cleanup(StillShop(tmp_path / address, server))
        shop.customer(ANN)
        shop.customer(OLD)
        runs(shop, 2, 10)
        refuse_all(server, trouble, "550 No")
        shop.configure(smtp_port=free_port() if trouble == "down" else server.port)
        shop.visitor().post("/forgot-password", email=address)
        return [health(shop), *runs(shop, 3)]

    assert after_asking_for(ANN) == after_asking_for("nobody@example.com") == [200, 503, 503, 503]


def test_a_quiet_shop_finds_a_changed_password_within_five_minutes_and_logs_in_seldom(make_shop, cleanup):
    server = cleanup(MailServer(login=("u", "right")))
    shop = make_shop(server=server, smtp_user="u", smtp_password="right")
    assert runs(shop, 9) == [200] * 9 and server.logins == 3
    shop.configure(smtp_password="changed")
    assert runs(shop, 5)[-1] == 503 and server.mails == []


@pytest.mark.parametrize(
    ("limiter", "takes", "at", "reply"),
    [
        (AtOnce(3), 0.1, "END", "432 4.3.2 Concurrent connections limit exceeded"),
        (SlidingWindow(28, 1), 0, "END", "454 Throttling failure: Maximum sending rate exceeded."),
        (SlidingWindow(28, 1), 0, "MAIL", "451 4.7.1 Try again later"),
        (SlidingWindow(28, 1), 0, "RCPT", "450 4.7.1 Too many recipients from this client"),
    ],
)
def test_a_throttle_is_no_outage_and_costs_few_attempts(shop, server, limiter, takes, at, reply):
    addresses = sign_up(shop, 60)
    server.refuse = lambda phase, *_: phase == at and not limiter.admits(time.monotonic(), takes) and reply
    server.fate = lambda recipient: takes
    assert set(runs(shop, 4, 100)) == {200} and each_got_one(server, addresses)
    assert len(shop.outcomes) < 2 * 60


@pytest.mark.parametrize("at", ["MAIL", "RCPT", "END"])
@pytest.mark.parametrize("reply", ["451 Enough", "421 4.7.0 Too many messages for this session"])
def test_a_server_that_takes_ten_mails_on_a_connection_gets_a_new_one(shop, server, at, reply):
    shop.configure(connections=2)
    addresses = sign_up(shop, 60)
    server.refuse = lambda phase, recipient, carried: phase == at and carried >= 10 and reply
    assert runs(shop, 2, 15) == [200, 200] and each_got_one(server, addresses)
    assert len(shop.outcomes) <= 70


def test_a_server_that_hangs_and_takes_no_other_connection_is_not_hammered(make_shop, cleanup, monkeypatch):
    monkeypatch.setattr(connections, "STALLED_AFTER", 100)
    server = cleanup(MailServer(most_connections=1))
    shop = make_shop(server=server, connections=1, ack_timeout=2)
    server.script.append("hang")
    sign_up(shop, 2)
    shop.send()
    assert server.connections <= 4


def test_a_server_without_pipelining_gets_one_command_at_a_time(make_shop, cleanup):
    server = cleanup(MailServer(pipelining=False))
    shop = make_shop(server=server)
    addresses = sign_up(shop, 5)
    server.refusals[addresses[0]] = TYPO
    shop.send()
    assert each_got_one(server, addresses[1:])


def test_new_mail_leaves_once_a_hung_server_is_well_again(shop, server, monkeypatch):
    monkeypatch.setattr(connections, "STALLED_AFTER", 1000)
    shop.configure(connections=3)
    server.fate = lambda recipient: "hang"
    sign_up(shop, 3)
    run = threading.Thread(target=shop.send, args=(0.1,))
    run.start()
    try:
        wait_for(lambda: len(server.mails) == 3)
        server.fate = lambda recipient: 0.2
        sign_up(shop, 12, "example.org")
        wait_for(lambda: shop.outcomes.count("accepted") == 12)
        assert shop.outcomes[:3] == ["submitting"] * 3
        assert server.connections == 6, "the hung connections no longer count, and no more than that"
    finally:
        server.release()
        run.join()
    assert shop.outcomes == ["accepted"] * 15
