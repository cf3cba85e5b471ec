"""A run: its lease, its connections, back-off and caps."""

import itertools
import json
import sqlite3
import threading
import time

from sqlalchemy import event

from shopdoor.accounts import requests
from shopdoor.outbox.intents import Request
from shopdoor.outbox.leases import Lease
from tests.support.mail_server import MailServer
from tests.support.shop import StillShop, free_port, sign_up, wait_for

ANN = "ann@example.com"


def test_a_healthy_run_takes_one_lease_and_prints_nothing(shop, server):
    sign_up(shop, 40)
    sender = shop.start_sender()
    assert (sender.communicate()[0], sender.returncode) == ("", 0)
    assert len({mail.to for mail in server.mails}) == len(server.mails) == 40
    assert shop.column("SELECT state FROM leases") == ["released"]


def test_connections_follow_the_backlog(shop, server):
    shop.ask(ANN)
    shop.send()
    shop.send()
    assert (server.connections, len(server.mails)) == (1, 1), "the check and the mail share one"
    server.fate = lambda recipient: 0.2
    sign_up(shop, 40)
    shop.send()
    assert server.connections == 1 + 12


def test_a_server_that_refuses_more_connections_gets_fewer(make_shop, cleanup):
    server = cleanup(MailServer(most_connections=2))
    server.fate = lambda recipient: 0.02
    shop = make_shop(server=server)
    sign_up(shop, 30)
    shop.send()
    assert (shop.outcomes, shop.alerts) == (["accepted"] * 30, [])
    assert server.connections < 30


def test_resets_go_first(shop, server):
    shop.configure(connections=1)
    shop.customer(ANN)
    sign_up(shop, 10)
    shop.ask(ANN, signup=False)
    shop.send()
    assert server.mails[1].to == ANN


def test_an_outage_adds_no_attempts_raises_an_alert_and_loses_nothing(shop, server):
    shop.ask(ANN)
    down = shop.cli("send", smtp_port=free_port())
    assert "transport_unavailable reason=refused" in down.stderr
    status = shop.cli("status", "--json")
    assert status.returncode == 1
    assert [alert["name"] for alert in json.loads(status.stdout)["alerts"]] == ["transport_failing"]
    assert (shop.outcomes, shop.visitor().open("/health").status_code) == ([], 503)
    shop.send()
    assert (len(server.mails), shop.cli("status").returncode) == (1, 0)
    assert shop.visitor().open("/health").text == "ok\n"


def test_a_refused_recipient_ends_that_mail_alone(shop, server):
    shop.configure(connections=1)
    server.refusals[ANN] = f"550 5.1.1 <{ANN}>: no such user"
    shop.ask(ANN)
    sign_up(shop, 1)
    for _ in range(2):
        shop.send()
        shop.skip(90000)
    assert (shop.outcomes, shop.alerts) == (["not_sent", "accepted"], ["no_run", "backups_stopped"])
    assert shop.files_holding("no such user") == []


def test_a_refused_sender_does_not_try_the_whole_queue(shop, server):
    server.refusals["shop@example.com"] = "550 5.7.1 Not verified"
    sign_up(shop, 50)
    shop.send()
    assert 1 <= len(shop.outcomes) <= 12


def test_an_unreadable_payload_closes_its_intent_and_holds_up_nothing(shop, server):
    sign_up(shop, 4)
    shop.sql("UPDATE payloads SET sealed = x'00' WHERE intent_id = 1")
    shop.sql("UPDATE payloads SET sealed = (SELECT sealed FROM payloads WHERE intent_id = 4) WHERE intent_id = 2")
    shop.send()
    assert shop.column("SELECT state FROM intents") == ["unreadable", "unreadable", "active", "active"]
    assert sorted(mail.to for mail in server.mails) == ["c2@example.com", "c3@example.com"]


def test_a_broken_template_keeps_its_mail_and_holds_up_no_other(shop, server):
    shop.customer(ANN)
    (shop.path / "templates/mail").mkdir()
    (shop.path / "templates/mail/reset.txt").write_text("I forgot to put it in")
    shop.send()
    assert shop.alerts == ["template_broken"], "before any customer meets it"
    shop.ask(ANN)
    sign_up(shop, 1)
    shop.send()
    assert (len(server.mails), shop.alerts) == (2, ["template_broken"])
    (shop.path / "templates/mail/reset.txt").write_text("Here:\n\n{{ link }}\n\n.\n.dots stay")
    shop.send()
    assert server.mails[2].text.startswith(f"Here:\n\n{server.mails[2].link}\n\n.\n.dots stay\n")
    assert shop.alerts == []


def test_asking_again_is_absorbed_or_gets_the_same_link_in_a_new_mail(shop, server):
    shop.ask(ANN)
    shop.send()
    shop.skip(50)
    shop.ask(ANN)
    shop.skip(50)
    shop.send()
    assert len(server.mails) == 1
    shop.ask(ANN)
    shop.send()
    first, second = server.mails
    assert first.link == second.link
    assert first.id != second.id


def minutes_mailed(shop, server, minutes, signup=False):
    """Somebody asks for Ann every other minute."""
    mailed = []
    for minute in range(0, minutes, 2):
        shop.ask(ANN, signup)
        server.mails.clear()
        shop.send()
        mailed += [minute] * len(server.mails)
        shop.skip(120)
    return mailed


def test_a_links_first_three_mails_go_at_once_and_later_ones_are_spaced(tmp_path, server, cleanup):
    shop = cleanup(StillShop(tmp_path / "home", server))
    shop.customer(ANN)
    shop.skip(3600)
    assert minutes_mailed(shop, server, 64) == [0, 2, 4, 20, 36, 52, 54, 56, 58]


def test_a_held_request_is_mailed_before_its_link_runs_out(shop, server):
    shop.customer(ANN)
    for seconds in (45 * 60, 120, 120, 300):
        shop.ask(ANN, signup=False)
        shop.send()
        shop.skip(seconds)
    assert len(server.mails) == 1 + 3
    shop.send()
    assert shop.visitor().use(server.mails[4]).status_code == 302


def test_an_unconfirmed_address_gets_six_mails_a_day(shop, server):
    shop.configure(verify_lifetime=3 * 86400)
    assert len(minutes_mailed(shop, server, 120, signup=True)) == 6 and shop.alerts == []
    shop.skip(86400 - 7200)
    shop.send()
    assert len(server.mails) == 1, "the last request waited its turn"


def test_mail_to_one_address_holds_back_none_to_another(shop, server):
    shop.customer(ANN)
    minutes_mailed(shop, server, 10)
    for typed in ("mistyped@example.com", "right@example.com"):
        shop.admin().post("/admin/customers/1/move", email=typed)
        shop.send()
    assert [mail.to for mail in server.mails] == ["mistyped@example.com", "right@example.com"]


def test_the_signup_cap_holds_back_signups_alone(shop, server):
    shop.configure(signup_mails_per_hour=5)
    shop.customer(ANN)
    server.script.extend(["451 later", "drop"])
    sign_up(shop, 20)
    shop.send()
    assert len(server.mails) == 5
    shop.ask(ANN, signup=False)
    shop.skip(301)
    shop.send()
    assert len(server.mails) == 7, "the reset and the resubmission"
    assert shop.alerts == ["flood"]
    assert "A bot may be signing up strangers" in shop.admin().open("/admin/").text
    shop.skip(3600)
    shop.send()
    assert len(server.mails) == 11, "the fifth of the hour is kept for a newcomer"
    shop.ask("bob@example.com")
    shop.send()
    assert [mail.to for mail in server.mails[11:]] == ["bob@example.com"]


def test_sigterm_finishes_what_is_in_flight_and_claims_no_more(shop, server):
    server.script.append("hang")
    sign_up(shop, 3)
    sender = shop.start_sender("--stay", 60, connections=1)
    wait_for(lambda: server.mails)
    sender.terminate()
    time.sleep(0.3)
    server.release()
    assert sender.wait(20) == 0
    assert (shop.outcomes, shop.column("SELECT state FROM leases")) == (["accepted"], ["released"])


def test_a_run_held_by_a_slow_answer_renews_its_lease_and_keeps_working(shop, server):
    server.script.append("hang")
    shop.ask(ANN)
    sender = shop.start_sender("--stay", 1, lease_seconds=3)
    wait_for(lambda: server.mails)
    time.sleep(3.5)
    sign_up(shop, 1)
    wait_for(lambda: shop.outcomes == ["submitting", "accepted"])
    server.release()
    assert sender.wait(20) == 0
    assert shop.outcomes == ["accepted", "accepted"]


def test_a_run_that_finds_three_live_leases_exits_quietly(shop, server):
    shop.ask(ANN)
    with shop.home.db.write() as tx:
        for _ in range(3):
            Lease(30).take(tx)
    result = shop.cli("send")
    assert (result.returncode, result.stdout + result.stderr, server.mails) == (0, "", [])
    shop.skip(31)
    shop.send()
    assert (len(server.mails), shop.alerts) == (1, ["crashes"])


def test_an_acknowledgement_outlasts_a_locked_database(shop, server, monkeypatch):
    monkeypatch.setattr("shopdoor.database.LOCK_TIMEOUT", 0.1)
    shop.configure()
    blocker = sqlite3.connect(shop.home.db.path, isolation_level=None, check_same_thread=False)

    def lock_for_a_second(recipient):
        blocker.execute("BEGIN IMMEDIATE")
        server._loop.call_later(1, blocker.close)
        return 0

    server.fate = lock_for_a_second
    shop.ask(ANN)
    shop.send()
    assert shop.outcomes == ["accepted"]


def sign_up_from(shop, client, address):
    with shop.home.db.write() as tx:
        requests.request_link(tx, shop.home, address, client, Request(), signup=True)


def seconds_until_mailed(shop, server, address, flood=lambda: None):
    sign_up_from(shop, f"home of {address}", address)
    for seconds in range(0, 600, 10):
        shop.send()
        if server.to(address):
            return seconds
        shop.skip(10)
        flood()
    return None


def test_a_real_signup_gets_its_mail_soon_after_a_burst(shop, server):
    for number in range(1700):
        sign_up_from(shop, f"bot {number % 170}", f"stranger{number}@example.com")
    shop.send()
    for number, quiet in enumerate([5, 600, 2400, 900]):
        shop.skip(quiet)
        shop.send()
        assert seconds_until_mailed(shop, server, f"real{number}@example.com") <= 60
    [(most_in_an_hour,)] = shop.sql(
        """SELECT max(count) FROM (SELECT count(*) OVER (ORDER BY started_at RANGE 3599000 PRECEDING) AS count
                                   FROM attempts)"""
    )
    assert most_in_an_hour <= 200


def test_a_real_signup_gets_its_mail_during_a_steady_flood(shop, server):
    shop.configure(client_limit=1000)
    numbers = itertools.count()

    def flood():
        for number in itertools.islice(numbers, 10):
            sign_up_from(shop, f"bot {number % 5}", f"stranger{number}@example.com")

    for _ in range(30):
        flood()
    for number in range(5):
        assert seconds_until_mailed(shop, server, f"real{number}@example.com", flood) <= 60


def test_a_busy_client_cannot_take_the_reserve_by_asking_again(shop, server):
    shop.configure(signup_mails_per_hour=15)
    for _ in range(3):
        for number in range(10):
            sign_up_from(shop, "bot", f"stranger{number}@example.com")
        shop.send()
        shop.skip(120)
    assert len(server.mails) == 10


def test_an_idle_run_does_not_read_the_history(shop):
    """Counted in SQLite's own steps, of which reading a row takes several."""
    shop.customer("ann@example.com")
    shop.sql(
        """WITH RECURSIVE up(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM up LIMIT 20000)
           INSERT INTO intents (account_id, purpose, generation, token_hash, state, mailed, priority,
                                created_at, asked_at, expires_at, closed_at)
           SELECT 1, 'reset', n, randomblob(20), 'used', 1, 0, ?1, ?1, ?1, ?1 FROM up""",
        shop.now(),
    )
    thousands = []
    shop.home.db.close()
    event.listen(
        shop.home.db._pool,
        "connect",
        lambda sqlite, _: sqlite.set_progress_handler(lambda: thousands.append(1), 1000),
    )
    shop.send()
    assert len(thousands) < 20


def test_a_run_that_has_had_its_minute_leaves_the_queue_to_the_next(shop, server):
    server.fate = lambda recipient: 0.1
    sign_up(shop, 130)
    first = shop.start_sender("--stay", 0.1, connections=1)
    wait_for(lambda: server.mails)
    with shop.home.db.write() as tx:
        Lease(60).take(tx)
    assert first.wait(20) == 0
    assert set(shop.outcomes) == {"accepted"} and len(server.mails) < 130


def test_writers_take_turns(shop):
    """One that writes without a pause, as a busy sender does, gets in at most once while another waits."""
    stop, turns = threading.Event(), []

    def write_constantly():
        while not stop.is_set():
            with shop.home.db.write():
                turns.append("busy")
                time.sleep(0.01)

    busy = threading.Thread(target=write_constantly)
    busy.start()
    passed_over = []
    for _ in range(30):
        time.sleep(0.015)
        arrived = len(turns)
        with shop.home.db.write():
            passed_over.append(len(turns) - arrived)
    stop.set()
    busy.join()
    assert sorted(passed_over)[-3] <= 1  # the others may have lost the processor before they reached the lock
