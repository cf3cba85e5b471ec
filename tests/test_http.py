"""What holds for every request: forms, headers, bodies and failures."""

import http.client
import io
import re
import socket
import sqlite3
import time
from contextlib import closing
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event

from tests.support.shop import PASSWORD, free_port, text_of

ANN = "ann@example.com"


def test_a_form_without_its_cookie_comes_back_with_the_address(shop):
    token = shop.visitor().csrf()
    for path in ("/signup", "/forgot-password", "/login", "/admin/login"):
        page = shop.visitor().open(path, method="POST", data={"csrf_token": token, "email": ANN, "password": "x1y2"})
        assert (page.status_code, f'value="{ANN}"' in page.text, "x1y2" in page.text) == (200, True, False)
        assert "send it again" in text_of(page)
    assert shop.events == []


def test_input_that_no_browser_form_sends_is_no_error(shop, server):
    visitor = shop.visitor()
    for body in ({"json": {"email": 5}}, {"json": [1]}, {"data": {"email": (io.BytesIO(b"a@b.org"), "file")}}):
        assert "Enter an email address" in text_of(visitor.open("/signup", method="POST", **body))
    assert visitor.open("/static/" + "é" * 150).status_code == 404
    shop.ask(ANN)
    shop.send()
    assert visitor.use(server.mails[0], "plum orbit 20192019\u0663\n").status_code == 302


@pytest.mark.parametrize("seconds", [20 * 3600, -5])
def test_a_form_works_after_a_night_or_a_clock_stepping_back(shop, server, monkeypatch, seconds):
    customer = shop.customer(ANN)
    token, now = customer.csrf(), time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)
    assert customer.open("/forgot-password", method="POST", data={"csrf_token": token, "email": ANN}).status_code == 302
    assert customer.email == ANN
    shop.send()
    assert customer.use(server.mails[1]).status_code == 302


def test_a_blank_form_carries_nothing_over_between_visitors(shop):
    first = shop.customer(ANN)
    assert "You are signed out" in first.follow(first.post("/logout")).text
    first.open("/login?next=/private")
    second = shop.visitor()
    page = second.open("/login").text
    assert "signed out" not in page
    assert "private" not in page
    assert first.csrf() != second.csrf()


def test_the_first_visitor_leaves_nothing_in_a_page_for_the_next(shop):
    (shop.path / "templates/signup.html").write_text("<body>Basket {{ request.cookies.basket }}")
    first = shop.app.test_client(use_cookies=False)
    first.head("/login", data={"next": "/cart/add?item=666"})
    assert "Basket 777" in first.get("/signup", headers={"Cookie": "basket=777"}).text
    assert "666" not in shop.visitor().open("/login").text
    assert "777" not in shop.visitor().open("/signup").text


@pytest.mark.parametrize("prefix", ["/account", "/my/admin"])
def test_a_prefix_appears_exactly_once_and_a_forged_host_changes_nothing(make_shop, server, prefix):
    shop = make_shop(base_url=f"https://shop.example.com{prefix}/")
    forged = {"HTTP_X_FORWARDED_HOST": "evil.example", "HTTP_X_FORWARDED_PREFIX": "/evil"}
    visitor = shop.admin()
    visitor.client.environ_base.update(forged)
    visitor.post("/signup", email=ANN)
    shop.send()
    assert server.mails[0].link.startswith(f"https://shop.example.com{prefix}/link?t=")
    visitor.use(server.mails[0])
    todo, seen = {f"{prefix}/", f"{prefix}/admin/", f"{prefix}/signup", f"{prefix}/check-mail"}, set()
    while todo:
        seen.add(url := todo.pop())
        page = visitor.open(url.removeprefix(prefix))
        assert page.status_code in (200, 405) or (page.status_code, page.location) == (302, f"{prefix}/"), url
        for found in re.findall(r'(?:href|src|action)="([^"#]+)"', page.text) if "html" in page.content_type else []:
            assert found.startswith(prefix + "/")
            assert found.count(prefix) == 1
            todo |= {found} - seen
    assert len(seen) > 15
    for path in (f"{prefix}/admin", f"{prefix}/auth/forward", prefix):
        location = shop.app.test_client().get(path, base_url="http://evil.example").location
        assert location.removeprefix("https://shop.example.com").startswith(f"{prefix}/")


def test_headers_and_cookies(shop):
    visitor = shop.customer(ANN)
    for page in (visitor.open("/"), visitor.open("/nowhere"), visitor.open("/link?t=x")):
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        assert (page.headers["Referrer-Policy"], page.headers["Cache-Control"]) == ("strict-origin", "no-store")
        assert page.headers["Strict-Transport-Security"] == "max-age=31536000"
    for cookie in visitor.client._cookies.values():
        assert (cookie.key[:7], cookie.secure, cookie.http_only, cookie.same_site) == ("__Host-", True, True, "Lax")


@pytest.mark.parametrize("cause", ["locked", "full"])
def test_a_locked_or_full_database_gives_503_and_a_logged_cause(shop, monkeypatch, caplog, cause):
    shop.customer(ANN)
    monkeypatch.setattr("shopdoor.database.LOCK_TIMEOUT", 0.05)
    shop.configure()
    visitor = shop.visitor()
    with closing(sqlite3.connect(shop.home.db.path, isolation_level=None)) as other:
        if cause == "locked":
            other.execute("BEGIN IMMEDIATE")
        else:
            other.execute("VACUUM")
            other.execute(
                """CREATE TRIGGER big AFTER INSERT ON limits
                   BEGIN INSERT INTO erasures (public_id) VALUES (hex(randomblob(9999))); END"""
            )
            event.listen(shop.home.db._pool, "connect", lambda opened, _: opened.execute("PRAGMA max_page_count = 1"))
        for page in (visitor.sign_in(ANN), visitor.post("/signup", email="bob@example.com")):
            assert page.status_code == 503
            assert "not right" not in page.text
    assert re.search(f"database_unavailable page=visitor.login .*{cause}", caplog.text)
    assert "example.com" not in caplog.text


def test_an_unexpected_error_logs_its_place_and_not_its_words(shop, monkeypatch, caplog):
    monkeypatch.setattr("shopdoor.accounts.requests.request_link", lambda tx, home, email, *_, **__: {}[email])
    assert shop.visitor().post("/signup", email=ANN).status_code == 500
    assert "KeyError at" in caplog.text
    assert [file.name for file in shop.path.glob("heartbeats/*")] == ["page_failed"]
    assert ANN not in caplog.text


def test_large_bodies_idle_connections_and_broken_requests(make_shop):
    port = free_port()
    web = make_shop(base_url=f"http://127.0.0.1:{port}").serve(port, "--workers", 1)

    def post(body, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            connection.request("POST", "/signup", body, {"Content-Type": "application/x-www-form-urlencoded"} | headers)
            return connection.getresponse().status

    with socket.create_connection(("127.0.0.1", port)):
        assert post(b"x=" + b"y" * (16384 - 2)) == 200
    assert post(b"", **{"Content-Length": str(10**9)}) == 413
    assert post(iter([b"x=" + b"y" * 16384])) == 413
    with socket.create_connection(("127.0.0.1", port)) as raw:
        raw.sendall(b"GET /link?t=sekrit\r\n\r\n")
        assert b" 400 " in raw.recv(100)
    web.terminate()
    assert "sekrit" not in web.communicate()[0]


@pytest.mark.parametrize("framing", ["Content-Length: {length}\r\n", "Transfer-Encoding: chunked\r\n\r\n{length:x}"])
def test_a_body_that_is_cut_short_is_not_acted_on(make_shop, server, framing):
    port = free_port()
    shop = make_shop(base_url=f"http://127.0.0.1:{port}")
    shop.serve(port, "--workers", 1)
    shop.ask(ANN)
    shop.send()
    visitor = shop.visitor()
    body = urlencode({"csrf_token": visitor.csrf(), "t": server.mails[0].token, "password": PASSWORD})
    cookie = visitor.client.get_cookie("shopdoor-forms", "127.0.0.1").value
    head = f"POST /link HTTP/1.1\r\nHost: x\r\nCookie: shopdoor-forms={cookie}\r\n"
    head += f"Content-Type: application/x-www-form-urlencoded\r\n{framing.format(length=len(body))}\r\n"
    for sent, state in ((body[:-2], "unconfirmed"), (body + "\r\n0\r\n\r\n", "active")):
        with socket.create_connection(("127.0.0.1", port)) as raw:
            raw.sendall((head + sent).encode())
            raw.shutdown(socket.SHUT_WR)
            assert (b" 302 " in raw.recv(100)) == (state == "active")
        assert shop.column("SELECT state FROM accounts") == [state]
    assert visitor.sign_in(ANN).status_code == 302
    assert not list(shop.path.glob("heartbeats/*"))


def test_a_broken_template_is_noted_until_the_next_start(shop):
    (shop.path / "templates/signup.html").write_text("{{ missing.name }}")
    assert shop.visitor().open("/signup").status_code == 500
    assert [file.name for file in shop.path.glob("heartbeats/*")] == ["page_broken"]
    shop.configure()
    shop.visitor()
    assert not list(shop.path.glob("heartbeats/*"))


def test_nothing_that_a_visitor_sends_crashes_a_page(make_shop):
    shop = make_shop(base_url="https://shop.example.com/account", languages="de,en", bridge="django", client_limit=9999)
    visitors = shop.visitor(), shop.customer(ANN)
    paths = ["/", "/signup", "/check-mail", "/login", "/link", "/change-address/cancel", "/delete-account"]
    names = st.sampled_from(["next", "lang", "email", "page", "code", "t", "correct", "suggested", "cancel"])
    pieces = [*"/?#[%@-_.\0é\u3002", "/account", "https://shop.example.com", "xn--", "zh", "signup", ANN, "12345678"]
    texts = st.lists(st.sampled_from(pieces), max_size=5).map("".join)

    @settings(max_examples=300, derandomize=True, database=None, deadline=None)
    @given(st.sampled_from(visitors), st.sampled_from(paths), st.dictionaries(names, texts), texts)
    def send(visitor, path, fields, header):
        headers = dict.fromkeys(["Referer", "Accept-Language"], header)
        assert visitor.open(path, query_string=fields, headers=headers).status_code < 500
        assert visitor.post(path, **fields).status_code < 500

    send()
