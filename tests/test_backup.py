"""Backing up, restoring, and a lost key."""

import os
import random
import shutil
import sqlite3
import subprocess
import threading
import zipfile
from contextlib import closing

import pytest

from shopdoor.accounts import changes, customers
from shopdoor.data import backups
from shopdoor.errors import Problem
from shopdoor.settings import save_settings
from tests.support.doctor import Doctor
from tests.support.http import Browser
from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, cli, environment, free_port, text_of, wait_for

ANN, BOB = "ann.unusual@example.com", "bob@example.com"


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "shop.backup"


def while_stopped(shop, *command):
    shop.home.close()
    result = shop.cli(*command)
    shop.configure()
    return result


def test_a_backup_is_private_and_has_no_key(shop, backup):
    (shop.path / "static/logo.svg").write_text("<svg/>")
    assert shop.cli("backup", backup).returncode == 0
    assert backup.stat().st_mode & 0o777 == 0o600
    held = zipfile.ZipFile(backup).namelist()
    assert held[:3] == ["shopdoor.sqlite3", "settings.env", "static/logo.svg"]
    assert held[3:] == sorted(f"deploy/{name}" for name in os.listdir(shop.path / "deploy"))
    assert (shop.path / "heartbeats/backed_up").exists()
    assert "Pass --yes" in shop.cli("backup", backup).stderr
    assert "home's own files" in shop.cli("backup", shop.path / "secret.key", "--yes").stderr
    assert "that the pages serve" in shop.cli("backup", shop.path / "static/shop.zip").stderr


def test_a_backup_under_write_load_is_consistent(shop, backup, tmp_path):
    stop = threading.Event()

    def load():
        for number in range(100_000):
            if stop.is_set():
                return
            shop.ask(f"c{number}@example.com")

    writer = threading.Thread(target=load)
    writer.start()
    result = shop.cli("backup", backup)
    stop.set()
    writer.join()
    assert result.returncode == 0
    with closing(sqlite3.connect(zipfile.ZipFile(backup).extract("shopdoor.sqlite3", tmp_path))) as copy:
        tables = ("accounts", "intents", "payloads", "audit")
        [taken] = {copy.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables}
    assert 0 < taken < shop.counts["intents"]


def test_a_restore_revives_no_link_and_sends_nothing_twice(shop, server, backup):
    ann = shop.customer(ANN)
    shop.ask(ANN)
    shop.send()
    shop.ask(BOB)
    shop.cli("backup", backup)
    shop.send()
    assert shop.visitor().use(server.mails[1], OTHER_PASSWORD).status_code == 302
    shop.ask("later@example.com")
    last_id = shop.column("SELECT max(id) FROM accounts")
    assert while_stopped(shop, "restore", backup, "--yes").returncode == 0
    shop.send()
    assert len(server.mails) == 3
    assert [shop.visitor().use(mail, "a third, unused phrase").status_code for mail in server.mails] == [410] * 3
    cookie = ann.client.get_cookie("__Host-shopdoor", "shop.example.com").value
    assert (
        shop.app.test_client(use_cookies=False)
        .get("/session", headers={"Cookie": f"__Host-shopdoor={cookie}"})
        .status_code
        == 401
    )
    assert shop.visitor().sign_in(ANN, OTHER_PASSWORD).status_code == 302
    shop.ask("newest@example.com")
    assert shop.column("SELECT max(id) FROM accounts") > last_id
    assert len(list(shop.path.glob("set-aside/*/shopdoor.sqlite3"))) == 1


def test_a_restore_erases_again_whoever_was_erased_since(shop, backup):
    shop.customer(ANN)
    shop.customer(BOB)
    shop.cli("backup", backup)
    shop.cli("erase", ANN, "--yes")
    for _ in range(2):
        while_stopped(shop, "restore", backup, "--yes")
        assert (shop.column("SELECT email FROM accounts"), shop.files_holding(ANN)) == ([BOB], [])


def admin_gets_in(shop, email=ADMIN, password=PASSWORD):
    return shop.visitor().post("/admin/login", email=email, password=password).status_code == 302


def people(shop):
    customers = "SELECT * FROM accounts WHERE state IN ('active', 'disabled') ORDER BY id"
    return shop.sql(customers), shop.sql("SELECT * FROM admins ORDER BY id")


def told(shop):
    """What a shop that starts from an empty cursor ends up knowing: each id's address and state."""
    known, cursor = {}, ""
    while True:
        with shop.home.db.read() as tx:
            page = changes.page_after(tx, cursor)
        if not page["changes"]:
            return known
        for change in page["changes"]:
            field = ("email", change.email) if change.event == "address_changed" else ("state", change.event)
            known.setdefault(change.id, {}).update([field])
        cursor = page["next"]


def live_on(shop, chance, steps):
    """Signups, new passwords, moves, bans and erasures, among so few addresses that they change hands."""
    for _ in range(steps):
        one, other = (f"c{number}@example.com" for number in chance.sample(range(5), 2))
        shop.ask(one, signup=chance.random() < 0.7)
        with shop.home.db.write() as tx:
            account, step = customers.by_address(tx, one), chance.choice("pppmmdex")
            if step == "p" and account.state != "disabled":
                tx.run("UPDATE accounts SET state = 'active', email_verified = 1 WHERE id = :id", id=account.id)
                customers.set_password(tx, account.id, str(chance.random()))
            elif step == "m" and account.state == "active" and not customers.is_taken(tx, other):
                customers.change_address(tx, shop.home, account, other, None)
            elif step in "de" and account.email_verified:
                (customers.disable if step == "d" else customers.enable)(tx, account.id, None)
            elif step == "x":
                customers.erase(tx, account)


@pytest.mark.parametrize("seed", range(8))
def test_what_happened_to_accounts_since_any_backup_stands(shop, tmp_path, seed):
    chance, files = random.Random(seed), [tmp_path / "older", tmp_path / "newer"]
    for file in files:
        live_on(shop, chance, 15)
        backups.back_up(shop.path, file)
    for file in chance.choices(files, k=3):
        live_on(shop, chance, 15)
        before, events = people(shop), shop.events
        shop.home.close()
        with file.open("rb") as opened:
            assert backups.restore(shop.path, opened).up_to_date
        shop.configure()
        assert people(shop) == before and shop.events == [*events, "restored"]
        assert shop.sql("PRAGMA foreign_key_check") == []
        states = {"active": "enabled", "disabled": "disabled"}
        rows = shop.sql("SELECT public_id, email, state FROM accounts WHERE state IN ('active', 'disabled')")
        wanted = {id: {"email": email, "state": states[state]} for id, email, state in rows}
        assert told(shop) == wanted | {id: {"state": "erased"} for id in shop.column("SELECT * FROM erasures")}


def test_admins_stay_as_they_were_last_set(shop, backup):
    shop.admin()
    shop.cli("backup", backup)
    shop.cli("admin", "remove", ADMIN, "--yes")
    shop.cli("admin", "add", BOB, "--password-stdin", stdin=OTHER_PASSWORD)
    assert "stands" in while_stopped(shop, "restore", backup, "--yes").stdout
    assert not admin_gets_in(shop) and admin_gets_in(shop, BOB, OTHER_PASSWORD)


def test_a_customer_who_is_lost_without_an_erasure_comes_back(shop, backup):
    shop.customer(ANN)
    shop.cli("backup", backup)
    shop.sql("DELETE FROM accounts")
    while_stopped(shop, "restore", backup, "--yes")
    assert shop.visitor().sign_in(ANN).status_code == 302


@pytest.mark.parametrize("replaced", ["missing", "damaged", "another home's", "older"])
def test_where_nothing_tells_what_happened_since_no_admin_has_a_password(shop, make_shop, backup, replaced):
    other = make_shop("other")
    other.admin()
    other.home.close()
    shop.admin()
    shop.customer(ANN)
    shop.home.close()
    older = shop.home.db.path.read_bytes()
    shop.configure()
    shop.customer(BOB)
    shop.cli("backup", backup)
    shop.home.close()
    shop.home.db.path.unlink()
    contents = {"damaged": b"ruined" * 999, "another home's": other.home.db.path.read_bytes(), "older": older}
    if replaced != "missing":
        shop.home.db.path.write_bytes(contents[replaced])
    said = while_stopped(shop, "restore", backup, "--yes").stdout
    assert all(words in said for words in ("less than 2 hours old", "cannot know", "admin add"))
    assert not admin_gets_in(shop) and shop.visitor().sign_in(BOB).status_code == 302
    assert sorted(each["email"] for each in told(shop).values()) == [ANN, BOB]
    shop.cli("admin", "add", ADMIN, "--password-stdin", stdin=OTHER_PASSWORD)
    assert admin_gets_in(shop, password=OTHER_PASSWORD)


def test_a_restore_opens_no_path_and_keeps_the_shops_key(make_shop, backup):
    shop = make_shop(closed_paths="/vip", shop_key="o" * 20)
    shop.cli("backup", backup)
    save_settings(shop.path / "settings.env", closed_paths="/club", shop_key="k" * 20, shop_name="Renamed")
    while_stopped(shop, "restore", backup, "--yes")
    settings = shop.home.settings
    assert (settings.closed, settings.shop_key, settings.shop_name) == (["/club", "/vip"], "k" * 20, "Corner Shop")


def test_the_crontab_keeps_dated_backups_and_logs_to_the_journal(shop, tmp_path):
    folder, logger = tmp_path / "home-backups", tmp_path / "logger"
    logger.write_text(f'#!/bin/sh\n{{ echo "$@"; /bin/cat; }} > {tmp_path}/journal')
    logger.chmod(0o700)
    sender, nightly = (
        line.split(maxsplit=5)[5] for line in (shop.path / "deploy/crontab").read_text().splitlines()[1:]
    )

    def cron(command):
        done = subprocess.run(command, shell=True, env=environment() | {"PATH": str(tmp_path)}, capture_output=True)
        assert done.stdout + done.stderr == b""
        return (tmp_path / "journal").read_text()

    folder.mkdir()
    older = [f"shopdoor-2020-01-{day:02}-031700.zip" for day in range(1, 21)]
    for name in [*older, "mine.zip"]:
        (folder / name).touch()
    assert cron(nightly).startswith("-t shopdoor\nWrote and verified")
    *kept, newest = sorted(os.listdir(folder))
    assert kept == ["mine.zip", *older[-13:]] and zipfile.is_zipfile(folder / newest)
    shop.skip(3 * 86400)
    assert "backups_stopped" in shop.alerts

    (shop.path / "settings.env").unlink()
    assert "is not a Shopdoor home" in cron(sender) and "is not a Shopdoor home" in cron(nightly)
    assert len(os.listdir(folder)) == 15


def test_a_service_whose_home_was_deleted_and_restored_takes_no_signup(shop, backup):
    port = free_port()
    shop.serve(port, base_url=f"http://127.0.0.1:{port}")
    browser = Browser(f"http://127.0.0.1:{port}")
    assert browser.submit("/signup", email=ANN).status == 302
    shop.cli("backup", backup)
    shutil.rmtree(shop.path)
    assert "restart the web service" in shop.cli("restore", backup).stdout
    assert {browser.submit("/signup", email=BOB).status for _ in range(6)} == {503}
    assert shop.column("SELECT email FROM accounts") == [ANN]


def test_a_restore_on_a_new_machine(shop, server, backup, tmp_path, cleanup):
    shop.customer(ANN)
    (shop.path / "templates/signup.html").write_text("<body>Ours")
    (shop.path / "translations/de.po").write_text("# Ours")
    proxy = (shop.path / "deploy/pages.caddy").read_text() + "# Ours"
    (shop.path / "deploy/pages.caddy").write_text(proxy)
    shop.cli("backup", backup)
    old_key, shop.path = (shop.path / "secret.key").read_bytes(), tmp_path / "new" / "home"
    assert while_stopped(shop, "restore", backup, "--shop", "127.0.0.1:8080").returncode == 0
    assert (shop.path / "deploy/pages.caddy").read_text() == proxy
    assert shop.home.settings.shop_address == "127.0.0.1:8080"
    assert (shop.path / "translations/de.po").read_text() == "# Ours"
    assert (shop.path / "secret.key").read_bytes() != old_key
    assert str(shop.path) in (shop.path / "deploy/crontab").read_text() and (shop.path / "static").is_dir()
    assert text_of(shop.visitor().open("/signup")) == ">Ours"
    (shop.path / "templates/signup.html").unlink()
    shop.configure()
    assert shop.visitor().sign_in(ANN).status_code == 302
    shop.send()
    doctor = cleanup(Doctor(shop))
    assert doctor.problems() == ""


@pytest.mark.parametrize(
    "damage",
    [lambda whole: whole[:-99], lambda whole: whole[:999] + b"!!" + whole[1001:], lambda whole: b""],
    ids=["cut", "altered", "empty"],
)
def test_a_damaged_backup_changes_nothing(shop, backup, tmp_path, damage):
    shop.cli("backup", backup)
    shop.customer(ANN)
    backup.write_bytes(damage(backup.read_bytes()))
    assert "is damaged" in while_stopped(shop, "restore", backup, "--yes").stderr
    assert shop.column("SELECT email FROM accounts") == [ANN] and not (shop.path / "set-aside").exists()
    assert cli("restore", backup, "--home", tmp_path / "new").returncode == 1 and not (tmp_path / "new").exists()


def test_damage_to_the_list_of_files_never_loses_one(shop, backup, tmp_path):
    shutil.rmtree(shop.path / "deploy")
    (shop.path / "static/logo.svg").write_text("<svg/>")
    backups.back_up(shop.path, backup)
    whole = backup.read_bytes()
    for at in range(whole.index(b"PK\1\2", -300), len(whole)):
        backup.write_bytes(whole[:at] + bytes([whole[at] ^ 0x44]) + whole[at + 1 :])
        try:
            with backup.open("rb") as file:
                backups.restore(tmp_path / str(at), file)
        except Problem as problem:
            assert "is damaged" in str(problem)
        else:
            assert (tmp_path / f"{at}/static/logo.svg").read_text() == "<svg/>"


def test_a_home_in_use_is_not_restored(shop, backup):
    shop.cli("backup", backup)
    shop.home.close()
    sender = shop.start_sender("--stay", 60)
    wait_for(lambda: shop.column("SELECT id FROM leases"))
    (shop.path / "secret.key").unlink()
    assert "is in use" in shop.cli("restore", backup, "--yes").stderr
    assert "is in use" in shop.cli("new-key", "--yes").stderr
    sender.kill()
    sender.wait()
    assert shop.cli("restore", backup, "--yes").returncode == 0


@pytest.mark.parametrize("by_command", [True, False])
def test_a_lost_or_replaced_key_costs_no_account(shop, server, by_command):
    shop.customer(ANN)
    shop.ask(ANN)
    shop.send()
    shop.ask(BOB)
    (shop.path / "secret.key").unlink()
    if by_command:
        while_stopped(shop, "new-key", "--yes")
    else:
        (shop.path / "secret.key").write_text("another key " * 6)
        shop.configure()
    shop.send()
    assert len(server.mails) == 2 and shop.visitor().use(server.mails[1]).status_code == 404
    assert shop.visitor().sign_in(ANN).status_code == 302
    assert shop.customer(BOB).email == BOB


def test_changes_between_an_older_and_a_newer_backups_restore_stand(shop, tmp_path):
    shop.customer(ANN)
    shop.cli("backup", older := tmp_path / "older.zip")
    shop.customer(BOB)
    shop.cli("backup", newer := tmp_path / "newer.zip")
    shop.home.close()
    for lost in shop.path.glob("shopdoor.sqlite3*"):
        lost.unlink()
    while_stopped(shop, "restore", older, "--yes")
    shop.skip(60)
    shop.customer("cy@example.com")
    ann = shop.visitor()
    ann.sign_in(ANN)
    ann.post("/change-password", current_password=PASSWORD, password=OTHER_PASSWORD)
    while_stopped(shop, "restore", newer, "--yes")
    tries = [(ANN, PASSWORD), (ANN, OTHER_PASSWORD), (BOB, PASSWORD), ("cy@example.com", PASSWORD)]
    assert [shop.visitor().sign_in(*each).status_code for each in tries] == [200, 302, 302, 302]
