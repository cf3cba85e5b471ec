"""The shop learns who is signed in. The examples are taken from docs/connect.md."""

import ast
import json
import re
import runpy
import sqlite3
import subprocess
from contextlib import closing

import pytest
from flask import Flask, session

from shopdoor.accounts import changes, customers
from shopdoor.errors import Problem
from shopdoor.home import last_heartbeat
from shopdoor.web import mount
from tests.support.docs import save_example
from tests.support.http import Browser
from tests.support.shop import OTHER_PASSWORD, PASSWORD, free_port, is_listening, program, running, wait_for

ANN = "o'hara@example.com"
KEY = "0123456789abcdef"
LOGIN = "https://shop.example.com/account/login"


@pytest.fixture
def shop(make_shop):
    return make_shop(base_url="https://shop.example.com/account")


def cookie_header(visitor):
    return "cart=1; __Host-shopdoor=" + visitor.client.get_cookie("__Host-shopdoor", "shop.example.com").value


def test_session_and_forward_auth_name_the_customer(shop):
    ann = shop.customer(ANN)
    [public_id] = shop.column("SELECT public_id FROM accounts")
    assert ann.open("/session").json == {"id": public_id, "email": ANN, "email_verified": True, "external_id": None}
    for path in ("/auth/nginx", "/auth/forward", "/auth/nginx?optional=1"):
        for method in ("GET", "HEAD", "POST"):
            answer = ann.open(path, method=method, headers={"Remote-User": "forged"})
            assert (answer.status_code, answer.headers["Remote-User"]) == (200, public_id)
            assert (answer.headers["Remote-Email"], answer.headers["Cache-Control"]) == (ANN, "no-store")


@pytest.mark.parametrize(
    ("path", "asked_for", "status", "location"),
    [
        ("/session", "", 401, None),
        ("/auth/nginx", "/members/?a=1&b=2", 401, f"{LOGIN}?next=/members/%3Fa%3D1%26b%3D2"),
        ("/auth/forward", "/members/", 302, f"{LOGIN}?next=/members/"),
        ("/auth/forward", "//elsewhere.example/", 302, LOGIN),
        ("/auth/nginx?optional=1", "/", 200, None),
        ("/auth/forward?optional=1", "/", 200, None),
        ("/auth/forward?optional=1", "/?optional=1", 302, f"{LOGIN}?next=/%3Foptional%3D1"),
    ],
)
def test_what_a_guest_gets(shop, path, asked_for, status, location):
    answer = shop.visitor().open(path, headers={"X-Forwarded-Uri": asked_for, "Remote-User": "forged"})
    assert (answer.status_code, answer.location) == (status, location)
    assert not answer.headers.get("Remote-User") and "Set-Cookie" not in answer.headers


@pytest.mark.parametrize("ending", ["sign-out", "reset", "disabling"])
def test_an_ended_sign_in_fails_the_next_check(shop, server, ending):
    ann = shop.customer(ANN)
    header = {"Cookie": cookie_header(ann)}
    checker = shop.app.test_client(use_cookies=False)
    assert checker.get("/account/session", headers=header).status_code == 200
    if ending == "sign-out":
        ann.post("/logout")
    elif ending == "reset":
        shop.ask(ANN)
        shop.send()
        shop.visitor().use(server.mails[-1], OTHER_PASSWORD)
    else:
        shop.admin().post("/admin/customers/1/disable")
    statuses = [checker.get(f"/account/{path}", headers=header).status_code for path in ("session", "auth/nginx")]
    assert statuses == [401, 401]


def test_the_check_works_while_a_writer_holds_the_database(shop):
    ann = shop.customer(ANN)
    with closing(sqlite3.connect(shop.home.db.path)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert [ann.open(path).status_code for path in ("/session", "/auth/nginx", "/health")] == [200, 200, 200]


def test_an_imported_id_is_passed_on_in_ascii(shop):
    ann = shop.customer(ANN)
    shop.sql("UPDATE accounts SET external_id = 'Nº 5@100%'")
    assert ann.open("/auth/nginx").headers["Remote-External-Id"] == "N%C2%BA%205@100%25"


def read_changes(shop, after="", key=KEY):
    return shop.visitor().open(f"/changes?after={after}", headers={"Authorization": f"Bearer {key}"})


def disable_and_enable(shop, times):
    with shop.home.db.write() as tx:
        for _ in range(times):
            customers.disable(tx, 1, admin_id=1)
            customers.enable(tx, 1, admin_id=1)


def test_changes_need_the_key(shop):
    assert read_changes(shop, key="").status_code == 404
    shop.configure(shop_key=KEY)
    assert [read_changes(shop, key=key).status_code for key in ("", KEY[:-1], "é")] == [401] * 3
    assert last_heartbeat(shop.path, "shop_asked") is None
    assert [read_changes(shop, after).status_code for after in ("", "x", "0-" + "9" * 30)] == [200, 400, 400]
    assert last_heartbeat(shop.path, "shop_asked")


def test_changes_come_in_order_with_the_present_address(shop):
    shop.configure(shop_key=KEY)
    shop.customer(ANN)
    [public_id] = shop.column("SELECT public_id FROM accounts")
    start = read_changes(shop).json["next"]
    disable_and_enable(shop, 51)
    first = read_changes(shop, start).json
    assert [change["event"] for change in first["changes"]] == ["disabled", "enabled"] * 50
    assert first["changes"][0] == {"id": public_id, "external_id": None, "event": "disabled", "email": ANN}
    shop.cli("erase", ANN, "--yes")
    rest = read_changes(shop, first["next"]).json
    assert [(each["event"], each["email"]) for each in rest["changes"]] == [
        (event, None) for event in ("disabled", "enabled", "erased")
    ]
    assert read_changes(shop, rest["next"]).json == {"changes": [], "next": rest["next"]}


def test_only_a_cursor_that_has_missed_changes_is_too_old(shop):
    shop.configure(shop_key=KEY)
    shop.customer(ANN)
    behind = read_changes(shop).json["next"]
    disable_and_enable(shop, 1)
    caught_up = read_changes(shop).json["next"]
    with shop.home.db.write() as tx:
        changes.purge(tx, before=tx.now + 1, limit=10)
    assert [read_changes(shop, after).status_code for after in (behind, caught_up, "")] == [410, 200, 200]
    assert "too old" in read_changes(shop, behind).json["error"]


def test_a_cursor_from_before_a_restore_is_told_so(shop, tmp_path):
    shop.customer(ANN)
    disable_and_enable(shop, 1)
    shop.cli("backup", tmp_path / "backup.zip")
    disable_and_enable(shop, 1)
    shop.configure(shop_key=KEY)
    before = read_changes(shop).json["next"]
    shop.home.close()
    assert shop.cli("restore", tmp_path / "backup.zip", "--yes").returncode == 0
    shop.configure()
    stale = read_changes(shop, before)
    assert stale.status_code == 410 and "restore" in stale.json["error"]
    assert read_changes(shop, read_changes(shop, stale.json["next"]).json["next"]).json["changes"] == []


def test_connect_makes_one_key_and_finds_shopdoors_address(shop):
    shop.configure(bind="127.0.0.1:8123")
    assert "systemctl restart" in shop.cli("connect", "django").stdout
    assert "systemctl restart" not in shop.cli("connect", "wordpress").stdout
    shop.configure()
    for name in ("shopdoor.php", "shopdoor_django.py"):
        bridge = shop.path / "deploy" / name
        assert shop.home.settings.shop_key in bridge.read_text() and "127.0.0.1:8123" in bridge.read_text()
        assert bridge.stat().st_mode & 0o777 == 0o600


def test_any_key_stays_text_in_the_bridges(shop):
    key = "'\"$x{y}?>\\" * 2
    for name in ("django", "wordpress"):
        assert shop.cli("connect", name, shop_key=key).returncode == 0
    python = re.search(r"^SETTINGS = json.loads\(('.*')\)", (shop.path / "deploy/shopdoor_django.py").read_text(), re.M)
    assert json.loads(ast.literal_eval(python[1]))["key"] == key
    php = re.search("^const SETTINGS = ('.*');", (shop.path / "deploy/shopdoor.php").read_text(), re.M)
    assert subprocess.check_output([program("php"), "-r", f"echo json_decode({php[1]})->key;"], text=True) == key


def test_health_follows_the_alerts_and_gives_no_detail(shop):
    monitor = shop.visitor()
    assert (monitor.open("/health").status_code, monitor.open("/health").text) == (503, "failing\n")
    shop.send()
    assert (monitor.open("/health").status_code, monitor.open("/health").text) == (200, "ok\n")


def test_the_python_example(shop, tmp_path):
    header, port = cookie_header(shop.customer(ANN)), free_port()
    shop.serve(port)
    current_customer = runpy.run_path(save_example("whoami.py", tmp_path, port))["current_customer"]
    assert (current_customer(header)["email"], current_customer("cart=1")) == (ANN, None)


def test_the_php_example(shop, tmp_path):
    php, header, port, php_port = program("php"), cookie_header(shop.customer(ANN)), free_port(), free_port()
    shop.serve(port)
    with running([php, "-q", "-S", f"127.0.0.1:{php_port}", save_example("whoami.php", tmp_path, port)]):
        wait_for(lambda: is_listening(php_port))
        browser = Browser(f"http://127.0.0.1:{php_port}")
        assert browser.get("/", {"Cookie": header}).text == "Hello, o&#039;hara@example.com"
        assert browser.get("/").text == "Hello, guest"


def test_the_mounted_example(make_shop, tmp_path):
    port = free_port()
    shop = make_shop(base_url=f"http://127.0.0.1:{port}/account")
    shop.customer(ANN)
    save_example("mounted_shop.py", tmp_path).rename(tmp_path / "app.py")  # a name that Shopdoor's checkout has too
    web = shop.start("-m", "gunicorn", "--chdir", tmp_path, "--no-control-socket", "-b", f"127.0.0.1:{port}", "app:app")
    try:
        wait_for(lambda: is_listening(port))
        browser = Browser(f"http://127.0.0.1:{port}")
        login = browser.get("/orders").headers["Location"]
        assert browser.submit(login, email=ANN, password=PASSWORD).headers["Location"] == "/orders"
        assert json.loads(browser.get("/orders").text) == {"orders_of": ANN}
        assets = re.findall(r'(?:href|src)="([^"]*static[^"]*)"', browser.get("/account/").text)
        assert {browser.get(asset).status for asset in assets} == {200}
    finally:
        web.terminate()
        web.wait()


def test_a_mount_leaves_the_shops_own_session_and_headers_alone(shop):
    own = Flask("app")
    own.secret_key = "the shop's own"

    @own.get("/cart")
    def cart():
        session["items"] = session.get("items", 0) + 1
        return str(session["items"])

    mount(own, shop.path)
    client = own.test_client()
    assert client.get("/cart").text == "1"
    assert client.get("/account/signup").headers["Set-Cookie"].startswith("__Host-shopdoor-forms=")
    again = client.get("/cart")
    assert (again.text, again.headers.get("Content-Security-Policy")) == ("2", None)


def test_a_mount_needs_a_path(make_shop):
    with pytest.raises(Problem, match="needs a path"):
        mount(Flask("app"), make_shop().path)
