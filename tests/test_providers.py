"""Resend and Postmark, against stand-ins on loopback."""

import time

import pytest
import trustme

from tests.support import providers
from tests.support.shop import free_port, sign_up, wait_for

ANN = "ann@example.com"


@pytest.fixture
def resend(cleanup, shop):
    stand_in = cleanup(providers.Resend())
    shop.configure(transport="resend", api_key=providers.KEY, api_url=stand_in.url, ack_timeout=1)
    return stand_in


@pytest.fixture
def postmark(cleanup, shop):
    stand_in = cleanup(providers.Postmark())
    shop.configure(transport="postmark", api_key=providers.KEY, api_url=stand_in.url, ack_timeout=1)
    return stand_in


def send_over(shop, *waits):
    for seconds in waits:
        shop.skip(seconds)
        shop.send()


@pytest.mark.parametrize("policy", ["resubmit", "hold"])
def test_resend_gives_each_customer_one_copy_whenever_the_answer_is_lost(shop, resend, policy):
    shop.configure(unknown_policy=policy)
    resend.script.extend(["lose", "drop", "hang", "trickle", (500, {}), (200, b"<html>"), (408, {}), (200, {})] * 2)
    for number in range(12):
        shop.ask(f"c{number}@example.com")
    send_over(shop, 0, 16, 31, 61, 121, 400)
    assert sorted(mail["to"] for mail in resend.mails) == sorted([f"c{number}@example.com"] for number in range(12))
    assert shop.resolutions == ["replayed"] * 16
    assert (shop.counts["accepted"], shop.counts["outstanding"]) == (12, 0)


def test_the_first_replay_is_immediate_and_a_409_for_a_running_request_backs_off(shop, resend):
    resend.script.extend(["drop", (409, {"name": "concurrent_idempotent_requests"})])
    shop.ask(ANN)
    send_over(shop, 0, 10)
    assert (shop.outcomes, shop.resolutions) == (["unknown", "not_sent"], [])
    send_over(shop, 6)
    assert (shop.resolutions, len(resend.mails)) == (["replayed"], 1)
    assert len({(headers["Idempotency-Key"], body) for headers, body in resend.posts}) == 1


@pytest.mark.parametrize(("change", "seconds"), [({"shop_name": "Renamed"}, 0), ({}, 23 * 3600)])
def test_a_changed_or_old_request_is_no_replay(shop, resend, change, seconds):
    shop.configure(unknown_policy="hold", verify_lifetime=200_000)
    resend.script.extend(["drop", (500, {})])
    shop.ask(ANN)
    shop.send()
    shop.configure(**change)
    send_over(shop, seconds + 20, 400)
    assert len(resend.posts) == 2


def test_a_409_for_another_payload_never_rotates_the_key(shop, resend):
    resend.script.extend(["drop", (500, {})])
    shop.ask(ANN)
    shop.send()
    shop.configure(shop_name="Renamed")
    send_over(shop, 301, 1000, 1000)
    assert shop.sql("SELECT outcome, reason FROM attempts")[2:] == [("not_sent", "conflict")]
    assert len({headers["Idempotency-Key"] for headers, _ in resend.posts}) == len(resend.mails) == 1


def test_a_refused_mail_with_new_words_gets_a_new_key(shop, resend):
    resend.script.append((403, {"name": "validation_error", "message": "The domain is not verified"}))
    shop.ask(ANN)
    shop.send()
    assert shop.alerts == ["transport_failing"]
    shop.configure(mail_from="shop@example.org")
    send_over(shop, 15)
    assert len({headers["Idempotency-Key"] for headers, _ in resend.posts}) == 2


def test_a_replay_serves_no_request(shop, resend):
    resend.script.extend(["drop", (500, {})])
    shop.ask(ANN)
    shop.send()
    shop.skip(61)
    shop.ask(ANN)
    shop.send()
    first, second = resend.mails
    assert first["text"] == second["text"]


def test_a_burst_drains_at_the_providers_rate(shop, resend):
    resend.per_second = 10
    for number in range(60):
        shop.ask(f"c{number}@example.com")
    send_over(shop, 0, 60, 60)
    assert (len(resend.mails), shop.alerts) == (60, []) and len(resend.posts) < 2 * 60


def test_a_rate_limit_that_never_lifts_raises_an_alert(shop, resend):
    resend.script.extend([(429, {"name": "rate_limit_exceeded"}, [("Retry-After", "100")])] * 30)
    shop.ask(ANN)
    sign_up(shop, 2)
    send_over(shop, 0, 200)
    assert shop.alerts == [] and "the provider has asked us to pause" in shop.explanation(ANN)
    send_over(shop, 101, 101, 101)
    assert shop.visitor().open("/health").status_code == 503


def test_a_corrected_key_is_not_told_as_a_second_request(shop, resend):
    shop.configure(api_key="wrong")
    shop.ask(ANN)
    shop.send()
    assert shop.alerts == ["transport_failing"]
    shop.configure(api_key=providers.KEY)
    send_over(shop, 15)
    told = shop.explanation(ANN)
    assert "the login was refused" in told and "copies" not in told and "asked for again, so" not in told


def test_an_unknown_that_can_no_longer_be_replayed_is_told_as_held(shop, resend):
    resend.script.extend(["lose", "lose"])
    shop.configure(unknown_policy="hold")
    shop.ask(ANN)
    shop.send()
    shop.configure(shop_name="Another Name")
    send_over(shop, 700)
    assert "It is held" in shop.explanation(ANN) and shop.alerts == ["unknown_unsettled"]


def test_a_long_retry_after_holds_for_the_next_run_too(shop, resend):
    resend.script.append((429, {"name": "rate_limit_exceeded"}, [("Retry-After", "200")]))
    shop.ask(ANN)
    send_over(shop, 0, 100)
    assert (len(resend.posts), shop.alerts) == (1, [])
    send_over(shop, 101)
    assert len(resend.mails) == 1


@pytest.mark.parametrize(
    ("provider", "answer", "outcome", "reason"),
    [
        ("resend", (401, {"name": "missing_api_key"}), "not_sent", "login"),
        ("resend", (422, {"message": "Invalid `to` field."}), "not_sent", "recipient"),
        ("resend", (422, {"message": "Invalid `from` field."}), "not_sent", "rejected"),
        ("resend", (429, {"name": "daily_quota_exceeded"}), "not_sent", "quota"),
        ("resend", (409, {"name": "something_new"}), "unknown", "error"),
        ("postmark", (200, {"MessageID": "a-1", "Message": "accepted, but delayed"}), "accepted", None),
        ("postmark", (200, {"MessageID": "a-1", "ErrorCode": 100}), "unknown", "error"),
        ("postmark", (200, b"[]"), "unknown", "garbled"),
        ("postmark", (422, {"ErrorCode": 406}), "not_sent", "recipient"),
        ("postmark", (422, {"ErrorCode": 300, "Message": "Invalid 'To' address"}), "not_sent", "recipient"),
        ("postmark", (422, {"ErrorCode": 300, "Message": "Invalid 'From' address"}), "not_sent", "rejected"),
        ("postmark", (422, {"ErrorCode": 400}), "not_sent", "sender"),
        ("postmark", (401, b""), "not_sent", "login"),
        ("postmark", (503, b""), "unknown", "error"),
        ("resend", (451, {"name": "security_error"}), "not_sent", "rejected"),
        ("resend", (422, {"name": "invalid_from_address"}), "not_sent", "sender"),
        ("postmark", (422, {"ErrorCode": 100}), "not_sent", "maintenance"),
        ("postmark", (500, b""), "unknown", "error"),
        ("postmark", (302, b""), "unknown", "error"),
    ],
)
def test_what_each_answer_proves(request, shop, provider, answer, outcome, reason):
    request.getfixturevalue(provider).script.append(answer)
    shop.ask(ANN)
    shop.send()
    assert shop.sql("SELECT outcome, reason FROM attempts")[0] == (outcome, reason)


def test_https_is_verified_and_a_failure_to_connect_is_no_attempt(shop, cleanup, certified):
    good, bad = cleanup(providers.Resend(certified())), cleanup(providers.Resend(certified(issuer=trustme.CA())))
    shop.ask(ANN)
    for url, outcomes in [(bad.url, []), (f"http://127.0.0.1:{free_port()}", []), (good.url, ["accepted"])]:
        shop.configure(transport="resend", api_key=providers.KEY, api_url=url)
        shop.send()
        assert (shop.outcomes, shop.alerts) == (outcomes, [] if outcomes else ["transport_failing"])


@pytest.mark.parametrize("status", ["sent", "queued"])
def test_postmark_gives_one_copy_whether_the_mail_was_taken_or_not(shop, postmark, status):
    shop.configure(connections=1)
    postmark.status = status
    postmark.script.extend(["drop", "lose"])
    shop.ask(ANN)
    shop.ask("bob@example.com")
    shop.send()
    assert shop.sql("SELECT kind, correlation FROM resolutions") == [("found", postmark.mails[0]["MessageID"])]
    send_over(shop, 200)
    assert len(postmark.mails) == 1, "a miss is no evidence"
    send_over(shop, 101)
    assert [mail["To"] for mail in postmark.mails] == [ANN, "bob@example.com"]
    assert (postmark.mails[0]["TrackLinks"], postmark.mails[0]["TrackOpens"]) == ("None", False)


def test_there_is_one_last_look_before_a_resubmission(shop, postmark):
    postmark.search_mode = "not indexed yet"
    postmark.script.append("drop")
    shop.ask(ANN)
    shop.send()
    postmark.search_mode = "indexed"
    send_over(shop, 301)
    assert (shop.resolutions, len(postmark.mails)) == (["found"], 1)


@pytest.mark.parametrize("mode", ["broken", "unfiltered"])
def test_a_failed_or_careless_search_is_no_evidence(shop, postmark, mode):
    postmark.search_mode = mode
    postmark.script.extend([None, "lose"])
    for address in ("bob@example.com", ANN):
        shop.ask(address)
        shop.send()
    assert (shop.resolutions, shop.alerts) == ([], ["unknown_unsettled"] if mode == "broken" else [])
    send_over(shop, 301, 1)
    assert (shop.resolutions, shop.alerts) == (["resubmitted"], [])


def test_a_slow_search_holds_up_no_other_mail(shop, postmark):
    postmark.search_mode = "slow"
    postmark.script.append("lose")
    shop.ask(ANN)
    shop.start_sender("--stay", 60)
    wait_for(lambda: postmark.searches)
    shop.ask("bob@example.com")
    wait_for(lambda: postmark.mails)
    assert len(postmark.searches) == 1, "the first search was still running"


def test_look_ups_back_off(shop, postmark):
    postmark.script.append("lose")
    shop.ask(ANN)
    shop.send()
    shop.skip(100)
    postmark.searches.clear()
    shop.send(stay=3)
    time.sleep(0.1)
    assert len(postmark.searches) == 2, "one look, of two searches"


@pytest.mark.parametrize("answer", [(503, {"ErrorCode": 100}), (422, {"ErrorCode": 100}), (500, {"ErrorCode": 100})])
def test_postmarks_maintenance_means_not_sent(shop, postmark, answer):
    postmark.script.append(answer)
    shop.ask(ANN)
    shop.send()
    assert (shop.outcomes, shop.alerts) == (["not_sent"], ["transport_failing"])
    send_over(shop, 15)
    assert (len(postmark.mails), shop.alerts) == (1, [])


def test_a_full_mailbox_in_a_hard_bounce_is_not_a_missing_address(shop, postmark):
    shop.ask(ANN)
    shop.send()
    postmark.bounce(postmark.mails[0], "HardBounce", 1)
    postmark.bounces[0]["Details"] = "smtp;552 5.2.2 over quota"
    shop.send()
    assert shop.column("SELECT category FROM deliveries") == ["mailbox_full"]


def test_postmarks_bounces_are_recorded_and_change_no_outcome(shop, postmark):
    shop.configure(connections=1)
    sign_up(shop, 5)
    shop.send()
    kinds = [("HardBounce", 1), ("DMARCPolicy", 100009), ("Transient", 2), ("AutoResponder", 64)]
    for mail, kind in zip(postmark.mails, kinds, strict=False):
        postmark.bounce(mail, *kind)
    send_over(shop, 60)
    assert shop.sql("SELECT status, category, code FROM deliveries") == [
        ("bounced", "address", "1"),
        ("bounced", "blocked", "100009"),
        ("deferred", "other", "2"),
    ]
    assert shop.alerts == []
    send_over(shop, 1300)
    assert (shop.outcomes, shop.alerts) == (["accepted"] * 5, ["mail_bouncing"])
    assert shop.files_holding("No c0@") == []
