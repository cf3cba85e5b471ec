"""A submission with no answer is unknown: one link, a wait, and at most one more copy."""

import signal
import time

import pytest

from tests.support.shop import wait_for

ANN = "ann@example.com"


def answer_comes_too_late(shop, server):
    server.script.append("hang")
    assert "reason=timeout" in shop.cli("send", ack_timeout=1).stderr


def connection_drops(shop, server):
    server.script.append("drop")
    assert "reason=dropped" in shop.cli("send").stderr


def sender_is_killed(shop, server):
    server.script.append("hang")
    sender = shop.start_sender(lease_seconds=5)
    wait_for(lambda: server.mails)
    sender.kill()
    sender.wait()
    assert shop.outcomes == ["submitting"]


def acceptance_cannot_be_written(shop, server):
    shop.sql("CREATE TRIGGER broken BEFORE UPDATE ON attempts BEGIN SELECT RAISE(ABORT, 'disk trouble'); END")
    result = shop.cli("send", lease_seconds=2)
    assert (result.returncode, result.stderr) == (1, "Error: The database cannot be used: disk trouble.\n")
    shop.sql("DROP TRIGGER broken")


@pytest.mark.parametrize("opened", [False, True], ids=["unopened", "opened"])
@pytest.mark.parametrize(
    "fault", [answer_comes_too_late, connection_drops, sender_is_killed, acceptance_cannot_be_written]
)
def test_a_lost_acknowledgement(shop, server, fault, opened):
    shop.ask(ANN)
    link = shop.sql("SELECT id, token_hash FROM intents")
    fault(shop, server)
    shop.skip(30)
    shop.send()
    assert (shop.outcomes, len(server.mails)) == (["unknown"], 1)

    if opened:
        shop.visitor().open(server.mails[0].link)
    shop.skip(200)
    shop.send()
    assert len(server.mails) == 1, "still within the wait"
    for _ in range(2):
        shop.skip(301)
        shop.send()

    assert shop.sql("SELECT id, token_hash FROM intents") == link
    if opened:
        assert (shop.outcomes, shop.resolutions, len(server.mails)) == (["unknown"], ["link_opened"], 1)
    else:
        assert (shop.outcomes, shop.resolutions) == (["unknown", "accepted"], ["resubmitted"])
        first, second = server.mails
        assert first.raw == second.raw
    assert shop.counts["outstanding"] == 0


@pytest.fixture
def unknown(shop, server):
    server.script.append("drop")
    shop.ask(ANN)
    shop.send()
    return server.mails[0]


def test_using_the_link_settles_it(shop, unknown):
    shop.visitor().use(unknown)
    assert shop.resolutions in (["link_used"], ["link_opened"])


def test_an_opening_before_the_attempt_is_no_evidence(shop, server):
    shop.ask(ANN)
    shop.send()
    shop.skip(61)
    shop.ask(ANN)
    shop.visitor().open(server.mails[0].link)
    shop.skip(-3)
    server.script.append("lose")
    shop.send()
    assert shop.counts["unknown_unsettled"] == 1


def test_the_automatic_resubmission_happens_once(shop, server, unknown):
    server.script.append("drop")
    for _ in range(4):
        shop.skip(301)
        shop.send()
    assert (shop.outcomes, shop.alerts) == (["unknown", "unknown"], ["unknown_unsettled"])
    shop.skip(86400)
    shop.send()
    assert (shop.resolutions, len(server.mails)) == (["resubmitted", "expired"], 2)


def test_hold_sends_again_only_for_a_new_request_after_the_wait(shop, server, unknown):
    shop.configure(unknown_policy="hold")
    shop.skip(1000)
    shop.send()
    assert len(server.mails) == 1
    shop.ask(ANN)
    shop.send()
    assert server.mails[1].link == unknown.link
    assert server.mails[1].id != unknown.id


def test_one_mail_serves_both_a_request_and_the_resubmission(shop, server, unknown):
    shop.skip(100)
    shop.ask(ANN)
    shop.send()
    assert len(server.mails) == 1
    for _ in range(2):
        shop.skip(201)
        shop.send()
    assert [mail.link for mail in server.mails] == [unknown.link] * 2
    assert shop.resolutions == ["resubmitted"]


def test_a_request_that_the_signup_cap_holds_back_does_not_delay_the_resubmission(shop, server):
    shop.configure(signup_mails_per_hour=1)
    server.script.append("drop")
    for seconds in (100, 201):
        shop.ask(ANN)
        shop.send()
        shop.skip(seconds)
    shop.send()
    first, again = server.mails
    assert (again.id, shop.resolutions) == (first.id, ["resubmitted"])


def test_the_wait_is_the_running_senders(shop, server, unknown):
    shop.configure(unknown_wait=5000)
    shop.skip(400)
    shop.send()
    assert len(server.mails) == 1
    shop.configure(unknown_wait=1)
    shop.send()
    assert len(server.mails) == 2


def test_a_refused_resubmission_is_retried_unless_the_link_is_opened(shop, server, unknown):
    server.script.extend(["451 later", "451 later"])
    for seconds in (301, 16):
        shop.skip(seconds)
        shop.send()
    assert shop.outcomes == ["unknown", "not_sent", "not_sent"]
    shop.visitor().open(unknown.link)
    shop.skip(600)
    shop.send()
    assert len(server.mails) == 1


def test_a_staying_sender_waits_and_resubmits_by_itself(shop, server):
    server.script.append("drop")
    shop.start_sender("--stay", 60, unknown_wait=1, lease_seconds=5)
    shop.ask(ANN)
    wait_for(lambda: len(server.mails) == 2)
    assert server.mails[1].at - server.mails[0].at >= 1
    assert shop.column("SELECT count(*) FROM leases") == [1]


def test_a_late_acknowledgement_is_kept_as_a_resolution(shop, server):
    server.script.append("hang")
    shop.ask(ANN)
    frozen = shop.start_sender(lease_seconds=3)
    wait_for(lambda: server.mails)
    frozen.send_signal(signal.SIGSTOP)
    server.release()
    time.sleep(3.1)
    shop.send()
    assert (shop.outcomes, shop.resolutions) == (["unknown"], [])
    frozen.send_signal(signal.SIGCONT)
    assert "lease_expired" in frozen.communicate()[0]
    shop.skip(400)
    shop.send()
    assert (shop.outcomes, len(server.mails), shop.counts["leases_recovered"]) == (["unknown"], 1, 1)
    assert shop.sql("SELECT kind, correlation FROM resolutions") == [("found", "Q00001")]


def test_an_expired_lease_writes_no_end_of_message_and_claims_no_more(shop, server):
    shop.configure(connections=1)
    ordinary = server.handle_RCPT

    async def slow_rcpt(*args):
        shop.skip(31 * (args[3] == ANN))
        return await ordinary(*args)

    server.handle_RCPT = lambda server, session, envelope, address, options: slow_rcpt(
        server, session, envelope, address, options
    )
    shop.ask(ANN)
    shop.ask("bob@example.com")
    shop.send()
    assert (server.mails, shop.outcomes, shop.resolutions) == ([], ["unknown"], ["absent"])
    del server.handle_RCPT
    shop.skip(16)
    shop.send()
    assert len(server.mails) == 2
