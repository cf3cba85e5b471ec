"""Each alert is raised by its cause, with a remedy that fits, and clears by itself."""

import json
import sqlite3
import threading
from contextlib import closing

import pytest

from shopdoor.home import note_heartbeat
from shopdoor.outbox import refusals
from tests.support.shop import sign_up, wait_for

ANN = "ann@example.com"
DAY = 86400


def after(shop, seconds):
    """The alerts, in a shop whose backups work."""
    shop.skip(seconds)
    note_heartbeat(shop.path, "backed_up", shop.now())
    shop.send()
    return shop.alerts


def health(shop):
    return shop.visitor().open("/health").status_code


def test_a_stopped_sender_and_old_mail(shop):
    assert shop.alerts == ["no_run"]
    shop.send()
    shop.ask(ANN)
    assert shop.alerts == []
    shop.skip(301)
    assert shop.alerts == ["no_run"]
    assert after(shop, 0) == []


def test_mail_that_is_overdue_is_an_outage_only_while_none_leaves(shop, server):
    shop.ask(ANN)
    with shop.home.db.write() as tx:
        refusals.set_fault(tx, "throttle", "rate", tx.now + 900_000)
    assert (after(shop, 290), after(shop, 20), health(shop)) == ([], ["mail_overdue"], 503)
    assert after(shop, 600) == []
    sign_up(shop, 3)
    shop.sql("UPDATE intents SET due_at = due_at - 301000")
    assert (shop.alerts, health(shop)) == (["mail_late"], 200)


def test_a_link_that_expired_unsent_is_advice_for_a_day(shop):
    shop.ask(ANN)
    assert (after(shop, DAY + 1), health(shop), after(shop, DAY + 1)) == (["mail_late"], 200, [])


def test_the_signup_cap_is_advice_also_when_it_opens_again(shop):
    shop.configure(signup_mails_per_hour=6)
    sign_up(shop, 20)
    for seconds in (0, 600, 2900):
        assert (after(shop, seconds), health(shop)) == (["flood"], 200)
    shop.skip(200)
    assert health(shop) == 200


def test_status_shows_advice_and_exits_1_only_for_an_outage(shop):
    assert shop.cli("status").returncode == 1
    shop.send()
    note_heartbeat(shop.path, "overloaded", shop.now())
    status = shop.cli("status", "--json")
    [alert] = json.loads(status.stdout)["alerts"]
    assert (status.returncode, alert["name"], alert["level"]) == (0, "flood", "advice")
    assert alert["message"] in shop.admin().open("/admin/").text


def test_one_held_unknown(shop, server):
    shop.configure(unknown_policy="hold")
    server.script.append("drop")
    shop.ask(ANN)
    assert (after(shop, 0), after(shop, 301)) == ([], ["unknown_unsettled"])
    assert health(shop) == 200
    shop.visitor().open(server.mails[0].link)
    assert shop.alerts == []


def test_unknowns_in_a_row(shop, server):
    server.script.extend(["drop"] * 3)
    sign_up(shop, 2)
    assert after(shop, 0) == []
    shop.ask(ANN)
    assert after(shop, 0) == ["transport_failing"]
    shop.ask("bob@example.com")
    assert after(shop, 0) == []


def test_an_opened_link_is_an_answer(shop, server):
    server.script.extend(["drop"] * 3)
    sign_up(shop, 3)
    assert after(shop, 0) == ["transport_failing"]
    shop.visitor().open(server.mails[0].link)
    assert shop.alerts == []


def test_a_server_that_hangs(shop, server):
    shop.configure(lease_seconds=600)
    server.fate = lambda recipient: "hang"
    sign_up(shop, 3)
    run = threading.Thread(target=shop.send)
    run.start()
    try:
        wait_for(lambda: len(server.mails) == 3)
        assert shop.alerts == []
        shop.skip(61)
        assert shop.alerts == ["transport_failing"]
    finally:
        server.release()
        run.join()
    assert shop.alerts == []


@pytest.mark.parametrize("table", ["limits", "accounts", "payloads", "signins", "audit"])
def test_a_damaged_table_is_found_before_a_customer_finds_it(shop, table):
    shop.send()
    shop.home.close()
    with closing(sqlite3.connect(shop.home.db.path)) as sqlite:
        [(page,)] = sqlite.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [table])
        sqlite.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with shop.home.db.path.open("r+b") as file:
        file.seek((page - 1) * 2048)
        file.write(b"\xff" * 2048)
    shop.configure(lease_seconds=1)
    sent = shop.cli("send")
    assert sent.returncode == 1 and "malformed" in sent.stderr and "Traceback" not in sent.stderr
    assert shop.cli("status").returncode == 1
    assert shop.visitor().open("/health").status_code == 503


def test_the_trial_of_the_forms_leaves_nothing_behind(shop):
    shop.send()
    assert shop.sql("SELECT * FROM accounts") == shop.sql("SELECT * FROM limits") == shop.events == []


def test_a_failing_database_is_an_outage_until_the_forms_work_again(shop):
    shop.send()
    note_heartbeat(shop.path, "form_failed", shop.now())
    assert (shop.alerts, health(shop), after(shop, 0)) == (["forms_failing"], 503, [])


def test_a_page_that_crashed_once_is_advice(shop):
    note_heartbeat(shop.path, "page_failed", shop.now())
    assert (after(shop, 0), health(shop), after(shop, 3601)) == (["crashes"], 200, [])


@pytest.mark.parametrize("has_worked", [True, False])
def test_two_days_without_a_backup(shop, has_worked):
    after(shop, 0) if has_worked else shop.send()
    for seconds, raised in [(2 * DAY - 60, []), (120, ["backups_stopped"])]:
        shop.skip(seconds)
        shop.send()
        assert (shop.alerts, health(shop)) == (raised, 200)
    assert after(shop, 0) == []


def mail_links(shop, server, domain, mails, opened):
    addresses = sign_up(shop, mails, domain)
    shop.send()
    for address in addresses[:opened]:
        shop.visitor().open(server.to(address)[0].link)


@pytest.mark.parametrize(("mails", "opened", "raised"), [(30, 0, True), (30, 3, True), (30, 4, False), (19, 0, False)])
def test_links_that_nobody_opens(shop, server, mails, opened, raised):
    mail_links(shop, server, "example.com", mails, opened)
    assert after(shop, 3000) == [], "too fresh to have been read"
    assert after(shop, 700) == ["links_unused"] * raised and health(shop) == 200
    assert "links_unused" not in after(shop, 7 * DAY)


def test_links_that_nobody_at_one_big_provider_opens(shop, server):
    mail_links(shop, server, "hotmail.co.uk", 10, 0)
    mail_links(shop, server, "Outlook.com", 10, 1)
    mail_links(shop, server, "gmail.com", 30, 25)
    assert after(shop, 3700) == ["links_unused"]
    assert "20 links mailed to Outlook and Hotmail, 1 got opened" in shop.admin().open("/admin/").text


def test_a_bot_that_signs_up_a_few_strangers_every_day(shop, server):
    for day in range(3):
        mail_links(shop, server, f"example{day}.org", 10, 0)
        assert after(shop, DAY) == ["links_unused"] * (day > 0)
