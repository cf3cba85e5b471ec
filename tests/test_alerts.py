"""Each alert is raised by its cause, with a remedy that fits, and clears by itself."""

import sqlite3
import threading
from contextlib import closing

import pytest

from shopdoor.home import note_heartbeat
from tests.support.shop import sign_up, wait_for

ANN = "ann@example.com"
DAY = 86400


def after(shop, seconds):
    shop.skip(seconds)
    shop.send()
    return shop.alerts


def test_a_stopped_sender_and_old_mail(shop):
    assert shop.alerts == ["no_run"]
    shop.send()
    shop.ask(ANN)
    assert shop.alerts == []
    shop.skip(301)
    assert shop.alerts == ["no_run", "mail_overdue"]
    assert after(shop, 0) == []


def test_a_queue_that_keeps_growing(shop, server):
    server.fate = lambda recipient: "drop"
    shop.configure(unknown_wait=3000)
    for number in range(6):
        assert "backlog_growing" not in shop.alerts
        shop.ask(f"c{number}@example.com")
        after(shop, 60)
    assert shop.alerts == ["answers_missing", "backlog_growing"]
    assert "CONNECTIONS" not in str(shop.remedies)
    assert after(shop, 0) == ["answers_missing"]


def test_the_remedy_for_late_mail_names_a_throttle(shop, server):
    shop.customer(ANN)
    server.fate = lambda recipient: "454 Throttling failure"
    sign_up(shop, 30)
    after(shop, 301)
    assert "higher rate" in shop.remedies["mail_overdue"]


def test_one_held_unknown(shop, server):
    shop.configure(unknown_policy="hold")
    server.script.append("drop")
    shop.ask(ANN)
    assert (after(shop, 0), after(shop, 301)) == ([], ["unknown_unsettled"])
    shop.visitor().open(server.mails[0].link)
    assert shop.alerts == []


def test_unknowns_in_a_row(shop, server):
    server.script.extend(["drop"] * 3)
    sign_up(shop, 2)
    assert after(shop, 0) == []
    shop.ask(ANN)
    assert after(shop, 0) == ["answers_missing"]
    shop.ask("bob@example.com")
    assert after(shop, 0) == []


def test_an_opened_link_is_an_answer(shop, server):
    server.script.extend(["drop"] * 3)
    sign_up(shop, 3)
    assert after(shop, 0) == ["answers_missing"]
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
        assert shop.alerts == ["answers_missing"]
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


def test_the_rehearsal_leaves_nothing_behind(shop):
    shop.send()
    assert shop.sql("SELECT * FROM accounts") == shop.sql("SELECT * FROM limits") == shop.events == []


def test_a_failed_page_and_stopped_backups(shop):
    for name in ("form_failed", "backed_up"):
        note_heartbeat(shop.path, name, shop.now())
    assert after(shop, 0) == ["forms_failing"]
    assert (after(shop, 2 * DAY - 60), after(shop, 120)) == ([], ["backups_stopped"])
    note_heartbeat(shop.path, "backed_up", shop.now())
    assert shop.alerts == []


def mail_links(shop, server, domain, mails, opened):
    addresses = sign_up(shop, mails, domain)
    shop.send()
    for address in addresses[:opened]:
        shop.visitor().open(server.to(address)[0].link)


@pytest.mark.parametrize(("mails", "opened", "raised"), [(30, 0, True), (30, 3, True), (30, 4, False), (19, 0, False)])
def test_links_that_nobody_opens(shop, server, mails, opened, raised):
    mail_links(shop, server, "example.com", mails, opened)
    assert after(shop, 3000) == [], "too fresh to have been read"
    assert after(shop, 700) == ["links_unused"] * raised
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
