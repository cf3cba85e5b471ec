"""The sender against loopback servers that refuse, throttle and hang as real relays do."""

import threading
import time

import pytest

from shopdoor.sending import connections, throttle
from tests.support.limiters import AtOnce, SlidingWindow
from tests.support.mail_server import MailServer
from tests.support.shop import sign_up, wait_for

ANN = "ann@example.com"
TYPO = "550 5.1.1 The mailbox does not exist"
SHOP_REFUSED = [
    ("RCPT", '550 Outgoing mail from "example.com" has been suspended.'),
    ("RCPT", "550 Das geht heute nicht"),
    ("RCPT", "550 5.0.0 Blocked"),
    ("END", "554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException"),
    ("END", "554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException"),
    ("END", "454 Throttling failure: Daily message quota exceeded."),
    ("END", "552 No"),
]


def refuse_all(server, at, reply):
    server.refuse = lambda phase, recipient, carried: phase == at and reply


def recover(server):
    refuse_all(server, None, None)


def each_got_one(server, addresses):
    return sorted(mail.to for mail in server.mails) == sorted(addresses)


@pytest.mark.parametrize(
    ("phase", "reply", "mails"),
    [*[(*each, mails) for each in SHOP_REFUSED for mails in (1, 20)], ("RCPT", TYPO, 20), ("RCPT", TYPO, 3)],
)
def test_a_refusal_of_the_shop_keeps_every_mail_until_the_server_recovers(shop, server, phase, reply, mails):
    addresses = sign_up(shop, mails)
    refuse_all(server, phase, reply)
    for _ in range(6):
        shop.send()
        assert (shop.alerts, shop.counts["outstanding"]) == (["transport_failing"], mails)
        shop.skip(60)
    assert shop.visitor().open("/health").status_code == 503
    recover(server)
    shop.skip(-59)
    shop.send()
    assert each_got_one(server, addresses) and shop.alerts == []


def test_a_refusal_that_begins_in_mid_flow_loses_nothing(shop, server):
    addresses = sign_up(shop, 60)
    server.refuse = lambda phase, recipient, carried: phase == "RCPT" and len(server.mails) >= 20 and TYPO
    shop.send()
    assert shop.alerts == ["transport_failing"]
    recover(server)
    shop.send()
    assert each_got_one(server, addresses)


def test_a_barred_shop_does_not_try_its_whole_queue(shop, server):
    sign_up(shop, 130)
    refuse_all(server, *SHOP_REFUSED[0])
    shop.send()
    assert 50 <= len(shop.outcomes) < 70


def test_mistyped_addresses_among_good_ones_end_without_an_alert(shop, server):
    addresses = sign_up(shop, 30)
    server.refusals = dict.fromkeys(addresses[1::3], TYPO)
    for _ in range(2):
        shop.send()
        assert (len(server.mails), shop.counts["outstanding"], shop.alerts) == (20, 0, [])
        shop.skip(100)


def test_mistyped_addresses_in_a_row_end_once_other_mail_has_cleared_the_shop(shop, server):
    server.refusals = dict.fromkeys(sign_up(shop, 4), TYPO)
    shop.send()
    assert shop.alerts == ["transport_failing"]
    shop.ask(ANN)
    for _ in range(2):
        shop.skip(60)
        shop.send()
    assert (shop.counts["outstanding"], shop.alerts) == (0, [])


def limit(server, limiter, reply, takes=0.0):
    server.fate = lambda recipient: takes if limiter.admits(time.monotonic(), takes) else reply


@pytest.mark.parametrize(
    ("limiter", "takes", "reply", "mails"),
    [
        (AtOnce(3), 0.1, "432 4.3.2 Concurrent connections limit exceeded", 60),
        (AtOnce(3), 0.1, "451 Not now", 60),
        (SlidingWindow(14, 1), 0, "454 Throttling failure: Maximum sending rate exceeded.", 120),
        (SlidingWindow(14, 1), 0, "450 4.7.1 Try again later", 120),
    ],
)
def test_one_run_gets_all_mail_through_a_throttle_in_few_attempts(shop, server, limiter, takes, reply, mails):
    addresses = sign_up(shop, mails)
    limit(server, limiter, reply, takes)
    shop.send()
    assert each_got_one(server, addresses) and shop.alerts == []
    assert len(shop.outcomes) < 1.5 * mails


@pytest.mark.parametrize("at", ["MAIL", "RCPT", "END"])
@pytest.mark.parametrize("reply", ["451 Enough", "421 4.7.0 Too many messages for this session"])
def test_a_server_that_takes_ten_mails_on_a_connection_gets_a_new_one(shop, server, at, reply):
    shop.configure(connections=2)
    addresses = sign_up(shop, 60)
    server.refuse = lambda phase, recipient, carried: phase == at and carried >= 10 and reply
    shop.send()
    assert each_got_one(server, addresses)
    assert len(shop.outcomes) <= 66


@pytest.mark.parametrize(
    "reply", ["450 4.2.0 Greylisted", "451 4.7.1 Please try again later", "452 Mailbox size limit exceeded"]
)
def test_a_greylisted_recipient_waits_alone(shop, server, reply):
    addresses = sign_up(shop, 40)
    server.refusals = dict.fromkeys(addresses[:1] + addresses[20:21], reply)
    server.fate = lambda recipient: 0.1
    shop.send()
    assert len(server.mails) == 38 and server.connections >= 12
    assert "rate" not in shop.column("SELECT reason FROM attempts") + shop.column("SELECT source FROM faults")
    server.refusals.clear()
    shop.skip(15)
    shop.send()
    assert each_got_one(server, addresses)


def test_a_throttle_that_meets_one_recipient_lets_the_others_go(shop, server, monkeypatch):
    monkeypatch.setattr(throttle, "FIRST_PAUSE", 5)
    shop.configure(connections=1)
    addresses = sign_up(shop, 10)
    server.refusals[addresses[0]] = "450 Too many mails for this user"
    shop.send()
    assert each_got_one(server, addresses[1:]) and shop.alerts == []
    server.refusals.clear()
    shop.skip(15)
    shop.send()
    assert each_got_one(server, addresses)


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
