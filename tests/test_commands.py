"""Setting up, settings.env as owners save it, and the commands' refusals."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shopdoor.errors import Problem
from shopdoor.settings import FIELDS, load_settings, quote, read_file
from tests.support.http import Browser
from tests.support.shop import (
    ADMIN,
    BASICS,
    OTHER_PASSWORD,
    PASSWORD,
    cli,
    environment,
    free_port,
    is_listening,
    program,
    running,
    text_of,
    wait_for,
)

REQUIRED = "".join(f"SHOPDOOR_{name.upper()}={value}\n" for name, value in BASICS.items())


def assert_one_line(result, words):
    assert result.returncode != 0
    [line] = (result.stdout + result.stderr).splitlines()
    assert words in line


def test_init_makes_a_private_home_and_never_overwrites_it(tmp_path):
    home = tmp_path / "home"
    assert_one_line(cli("init", "--home", home), "SHOPDOOR_BASE_URL is required")
    assert not home.exists()
    assert cli("init", "--home", home, **BASICS).returncode == 0
    assert not any(path.stat().st_mode & 0o077 for path in [home, *home.rglob("*")])
    key = (home / "secret.key").read_bytes()
    assert_one_line(cli("init", "--home", home, **BASICS), "never overwrites")
    assert (home / "secret.key").read_bytes() == key


def test_init_asks_at_a_terminal_and_again_after_a_bad_answer(tmp_path):
    dialogue = [
        ("account pages", "shop.example.com"),
        ("must be an address like", "http://shop.example.com/account"),
        ("must start with https://", "https://shop.example.com/account"),
        ("Name of the shop", "Zoë's #1 Shop"),
        ("front page", "https://shop.example.com:99999/"),
        ("must be an address like", "https://shop.example.com/"),
        ("Languages", "german"),
        ("Choose from", "de, fr"),
        ("comes from", "Shop"),
        ("must be an address alone", "shop@example.com"),
        ("How mail leaves", ""),
        ("SMTP host", "127.0.0.1"),
        ("SMTP port", "465"),
        ("SMTP user", "shop"),
        ("SMTP password", "pa$$ #word'"),
    ]
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "shopdoor", "init", "--home", tmp_path / "home"]
    ends = {"stdin": terminal, "stdout": terminal, "stderr": terminal, "start_new_session": True}
    with running(command, env=environment(), **ends) as init:
        for question, answer in dialogue:
            screen = ""
            while not (question in screen and screen.endswith(": ")):
                screen += os.read(keyboard, 4096).decode()
            os.write(keyboard, f"{answer}\n".encode())
        assert init.wait(20) == 0
    assert "word" not in os.read(keyboard, 4096).decode()
    saved = load_settings(tmp_path / "home/settings.env", {})
    assert (saved.shop_name, saved.smtp_password, saved.smtp_security) == ("Zoë's #1 Shop", "pa$$ #word'", "tls")
    assert (saved.shop_url, saved.languages) == ("https://shop.example.com/", "de, fr")


def test_the_generated_file_lists_every_setting(shop):
    assert set(re.findall(r"SHOPDOOR_(\w+)=", (shop.path / "settings.env").read_text())) == set(map(str.upper, FIELDS))


@pytest.mark.parametrize("option", ["--bind", "--shop"])
def test_init_refuses_an_address_that_is_not_one(tmp_path, option):
    assert_one_line(cli("init", "--home", tmp_path / "home", option, "a b;", **BASICS), "HOST:PORT")
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("command", ["send", "status", "serve", "export", "upgrade"])
def test_a_missing_home_is_one_line_and_creates_nothing(tmp_path, command):
    assert_one_line(cli(command, "--home", tmp_path), "is not a Shopdoor home")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("secret.key", None, "secret.key is missing"),
        ("secret.key", b"short", "or damaged"),
        ("shopdoor.sqlite3", None, "shopdoor restore"),
        ("shopdoor.sqlite3", b"", "schema version 0"),
        ("shopdoor.sqlite3", b"not a database" * 99, "not a database"),
    ],
    ids=range(5),
)
def test_a_broken_home_never_gets_a_fresh_key_or_database(shop, name, content, words):
    shop.home.close()
    file = shop.path / name
    file.unlink() if content is None else file.write_bytes(content)
    assert_one_line(shop.cli("send"), words)
    assert (file.read_bytes() if file.exists() else None) == content


def test_nothing_runs_on_an_unknown_schema(shop):
    shop.sql("PRAGMA user_version = 99")
    for command in ("send", "serve", "status", "upgrade"):
        assert_one_line(shop.cli(command), "schema version 99")
    web = shop.start("-m", "gunicorn", "--no-control-socket", "-b", f"127.0.0.1:{free_port()}", "app:app")
    said = web.communicate(timeout=30)[0]
    assert web.returncode != 0 and "schema version 99" in said and "Traceback" not in said


def test_a_broken_page_template_is_named_before_any_visit(shop):
    (shop.path / "templates/layout.html").write_text("<p>\n{% if shop %}")
    assert_one_line(shop.cli("serve", "--bind", f"127.0.0.1:{free_port()}"), "layout.html, line 2")


def test_gunicorn_serves_the_checkout(shop):
    port = free_port()
    web = shop.start("-m", "gunicorn", "--no-control-socket", "-b", f"127.0.0.1:{port}", "app:app")
    try:
        wait_for(lambda: is_listening(port))
        assert "Create an account" in Browser(f"http://127.0.0.1:{port}").get("/signup").text
    finally:
        web.terminate()
        web.wait()


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("SHOPDOOR_SHOP_NAME = Bäckerei  Müller 東京 ", "shop_name", "Bäckerei  Müller 東京"),
        ('export SHOPDOOR_SHOP_NAME="Tea & Co" # ours', "shop_name", "Tea & Co"),
        ("shopdoor_shop_name=Joe's", "shop_name", "Joe's"),
        ("SHOPDOOR_SMTP_PASSWORD=a#b$c${HOME}=d", "smtp_password", "a#b$c${HOME}=d"),
        ("SHOPDOOR_SMTP_PASSWORD='a #b $HOME'", "smtp_password", "a #b $HOME"),
        ("SHOPDOOR_SMTP_PASSWORD=#starts", "smtp_password", "#starts"),
        ('SHOPDOOR_SMTP_PASSWORD="${HOME}"', "smtp_password", "${HOME}"),
        ("SHOPDOOR_UNKNOWN_POLICY=Hold  # for now", "unknown_policy", "hold"),
        ("SHOPDOOR_UNKNOWN_WAIT=", "unknown_wait", 300),
        ("SHOPDOOR_ACCENT_COLOR=#aa0000", "accent_color", "#aa0000"),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_settings_as_owners_save_them(tmp_path, line, name, value, encoding, newline):
    login = "SHOPDOOR_SMTP_USER=shop\n" if name == "smtp_password" else ""
    (tmp_path / "settings.env").write_text(f"{REQUIRED}\n{login}{line}\n", encoding, newline=newline)
    assert getattr(load_settings(tmp_path / "settings.env", {}), name) == value


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("SHOPDOOR_SMTP_PASWORD=sekrit", "line 6: SHOPDOOR_SMTP_PASWORD is not a setting. Did you mean"),
        ("SHOPDOOR_SMTP_PASSWORD='sekrit", "line 6: write SHOPDOOR_NAME=value"),
        ("SHOPDOOR_SMTP_PASSWORD=sekrit #2", "in quotes"),
        ("SHOPDOOR_SMTP_PASSWORD=\u201csekrit\u201d", "curly quotes"),
        ("SHOPDOOR_SMTP_PASSWORD=sekrit", "must be set together"),
        ("SHOPDOOR_SMTP_PASSWORD:sekrit==", "the name on this line"),
        ("SHOPDOOR_BASE_URL=https://[1]/a", "SHOPDOOR_BASE_URL must be"),
        ("sekrit=", "the name on this line"),
        ("SHOPDOOR_API_KEY=sekrit sekrit", "SHOPDOOR_API_KEY must be"),
        ("SHOPDOOR_UNKNOWN_WAIT=5m", "SHOPDOOR_UNKNOWN_WAIT must be a whole number of seconds"),
        ("SHOPDOOR_BASE_URL=http://shop.example.com", "must start with https://"),
        ("SHOPDOOR_TIME_ZONE=Mars/Olympus", "SHOPDOOR_TIME_ZONE must be"),
        ("SHOPDOOR_TRANSPORT=resend", "SHOPDOOR_API_KEY is required"),
        ("SHOPDOOR_SHOP_NAME=\udce9", "not UTF-8"),
    ],
    ids=range(14),
)
def test_a_bad_setting_is_named_and_no_secret_is_shown(tmp_path, line, words):
    (tmp_path / "settings.env").write_text(f"{REQUIRED}{line}\n", errors="surrogateescape")
    with pytest.raises(Problem, match=re.escape(words)) as raised:
        load_settings(tmp_path / "settings.env", {})
    assert "sekrit" not in str(raised.value)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters(exclude_categories=["C"]) | st.sampled_from("'\"\\#$ "), min_size=1))
def test_whatever_init_writes_reads_back(tmp_path_factory, password):
    file = tmp_path_factory.getbasetemp() / "written.env"
    file.write_text(f"SHOPDOOR_SMTP_PASSWORD={quote(password)}\nSHOPDOOR_SMTP_USER='a b'\n")
    assert read_file(file) == {"smtp_password": password, "smtp_user": "a b"}


def test_the_environment_wins_over_the_file(shop):
    assert load_settings(shop.path / "settings.env", {"SHOPDOOR_SHOP_NAME": "Other"}).shop_name == "Other"
    assert_one_line(shop.cli("status", connections=0), "SHOPDOOR_CONNECTIONS must be")


def test_status_exits_1_on_an_alert(shop):
    alarmed = shop.cli("status", "--json")
    assert (alarmed.returncode, [alert["name"] for alert in json.loads(alarmed.stdout)["alerts"]]) == (1, ["no_run"])
    shop.customer("ann@example.com")
    calm = shop.cli("status", "--json")
    zeros = dict.fromkeys(["outstanding", "not_sent", "unknown", "unknown_unsettled", "leases_recovered"], 0)
    ones = dict.fromkeys(["intents", "attempts", "accepted", "redemptions"], 1)
    assert (calm.returncode, json.loads(calm.stdout)) == (0, zeros | ones | {"alerts": []})


def test_adding_and_removing_an_admin(shop):
    admin = shop.admin()
    assert_one_line(shop.cli("admin", "add", ADMIN), "--password-stdin")
    assert_one_line(shop.cli("admin", "add", ADMIN, "--password-stdin", stdin="password123\n"), "harder to guess")
    assert shop.cli("admin", "add", ADMIN, "--password-stdin", stdin=OTHER_PASSWORD + "\r\n").returncode == 0
    assert admin.open("/admin/").status_code == 302
    admin.post("/admin/login", email=ADMIN, password=OTHER_PASSWORD)
    assert_one_line(shop.cli("admin", "remove", ADMIN), "Pass --yes")
    assert admin.open("/admin/").status_code == 200
    assert shop.cli("admin", "remove", ADMIN, "--yes").returncode == 0
    assert admin.open("/admin/").status_code == 302


def test_systemd_accepts_the_unit(shop, tmp_path):
    unit = shutil.copy(shop.path / "deploy/shopdoor.service", tmp_path)
    verdict = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert verdict.returncode == 0 and "shopdoor.service:" not in verdict.stderr


def test_the_demo_shows_a_lost_acknowledgement(shop):
    demo = shop.start("-m", "shopdoor", "demo")  # with a real home in its environment, which it must ignore
    banner = "".join(iter(demo.stdout.readline, "\n")) + "".join(iter(demo.stdout.readline, "\n"))
    signup, mailbox, admin = re.findall(r"http://127\.0\.0\.1:\S+", banner)
    browser = Browser(signup)
    Browser(mailbox).submit(mailbox, lose="1")
    browser.submit(signup, email="ann@example.com")
    browser.submit(admin + "login", email=ADMIN, password=re.search(r"password (\S+)", banner)[1])
    wait_for(lambda: "Unsettled" in text_of(browser.get(admin + "unknown").text))
    link = re.search(r'href="([^"]+/link\?t=\w+)"', browser.get(mailbox).text)[1]
    assert browser.submit(link, password=PASSWORD).status == 302
    assert "The link was opened" in text_of(browser.get(admin + "unknown").text)
    demo.terminate()
    assert (demo.wait(10), shop.events) == (0, [])
    assert_one_line(shop.cli("demo"), "never overwrites")


def test_a_shops_code_never_runs_as_root_or_from_a_wrong_folder(shop, tmp_path):
    connect = ["connect", "django", "--shop-folder", tmp_path, "--shop-python", sys.executable]
    assert_one_line(shop.cli(*connect), "neither")
    (tmp_path / "manage.py").write_text("open('ran', 'w')")
    for user in ("root", "no such user"):
        assert_one_line(shop.cli(*connect, "--shop-user", user), "--shop-user")
    assert_one_line(shop.cli("disconnect", "--yes"), "no connected shop")
    assert not (tmp_path / "ran").exists() and not load_settings(shop.path / "settings.env", {}).bridge


def test_forward_auth_files_are_written_only_for_those_who_ask(tmp_path):
    cli("init", "--home", tmp_path / "plain", **BASICS)
    cli("init", "--home", tmp_path / "asked", "--shop", "127.0.0.1:3100", **BASICS)
    assert [file.parts[-3] for file in tmp_path.glob("*/deploy/nginx.conf")] == ["asked"]
    assert "^/members(/|$)" in (tmp_path / "asked/deploy/nginx.conf").read_text()
