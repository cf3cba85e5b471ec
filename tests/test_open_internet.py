"""The faults that people report against other systems."""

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

from shopdoor.addresses import clean_address
from shopdoor.errors import Problem
from tests.support.http import Browser
from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, free_port, text_of

ANN = "ann@example.com"


@pytest.mark.parametrize(
    ("spellings", "stored"),
    [
        ([" Ann@Example.COM\t", "ann@example.com", "ANN@EXAMPLE.COM"], "Ann@example.com"),
        (["o'neil+shop@example.com"], "o'neil+shop@example.com"),
        (
            ['"Lee, Ann" <ann@example.com>', "MAILTO:ann%40example.com?subject=x", "\u202a\ufeffann@example.com\u200b"],
            ANN,
        ),
        (["ann@example.com <mailto:ann@example.com>", "<ann@example.com>\xa0"], ANN),
        (["ann@straße.example.org"], "ann@xn--strae-oqa.example.org"),
        (
            ["ann@bücher.example.org", "ANN@BÜCHER.example.org", "ann@xn--bcher-kva.example.org"],
            "ann@xn--bcher-kva.example.org",
        ),
    ],
)
def test_one_account_for_each_address_and_mail_to_the_stored_spelling(shop, server, spellings, stored):
    for typed in spellings:
        assert shop.visitor().post("/signup", email=typed).status_code == 302
        shop.send()
        shop.skip(61)
    assert shop.column("SELECT email FROM accounts") == [stored]
    assert [(mail.to, mail.message["To"]) for mail in server.mails] == [(stored, stored)] * len(spellings)


@pytest.mark.parametrize(
    "typed",
    [
        *["", "ann", "ann@", "ann@example", "a b@example.com", "a@b.com, C <c@d.com>", "a@b.com,c@d.com"],
        *["ann@example.com\r\nBcc: x@example.com", "a\nn@example.com", "a\0@example.com", '"><script>@example.com'],
        *["m\u0131ke@example.com", "\u212aim@example.com", "=?utf-8?q?x?=@example.com", "a" * 300 + "@example.com"],
    ],
)
def test_a_malformed_address_gets_a_plain_message(shop, typed):
    page = shop.visitor().post("/signup", email=typed)
    assert page.status_code == 200
    assert 'id="email-error">Enter an email address' in page.text
    assert "<script>@" not in page.text
    assert shop.sql("SELECT * FROM accounts") == []


def test_whatever_the_form_accepts_the_transport_can_send(shop, server):
    accepted = set()

    @settings(max_examples=150, derandomize=True, database=None, deadline=None)
    @given(st.emails() | st.builds("{}@{}.org".format, st.text("aZ.'+=?%|/\"\\ é\n", max_size=6), st.text(max_size=4)))
    def ask(typed):
        try:
            address = clean_address(typed)
        except Problem:
            return
        assert clean_address(address) == address
        shop.ask(address)
        accepted.add(address.lower())

    ask()
    shop.send()
    assert len(accepted) > 30
    assert {mail.to.lower() for mail in server.mails} == accepted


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


def test_a_browser_that_knew_the_old_password_cannot_keep_the_customer_out(shop, server):
    former, ann = shop.customer(ANN), shop.visitor("192.0.2.1")
    shop.ask(ANN)
    shop.send()
    ann.use(server.mails[1], OTHER_PASSWORD)
    assert [former.sign_in(ANN).status_code for _ in range(11)][-1] == 429
    assert ann.sign_in(ANN, OTHER_PASSWORD).status_code == 302


def test_a_new_sign_in_ends_the_browsers_earlier_one(shop):
    ann, admin = shop.customer(ANN), shop.admin()
    ann.sign_in(ANN)
    admin.post("/admin/login", email=ADMIN, password=PASSWORD)
    assert (ann.email, shop.column("SELECT count(*) FROM signins")) == (ANN, [2])


@pytest.mark.parametrize("seconds", [20 * 3600, -5])
def test_a_form_works_after_a_night_or_a_clock_stepping_back(shop, server, monkeypatch, seconds):
    customer = shop.customer(ANN)
    token, now = customer.csrf(), time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)
    assert customer.open("/forgot-password", method="POST", data={"csrf_token": token, "email": ANN}).status_code == 302
    assert customer.email == ANN
    shop.send()
    assert customer.use(server.mails[1]).status_code == 302


def test_a_clock_stepping_back_between_request_and_run_sends_one_mail(shop, server):
    shop.configure(resend_cooldown=1)
    shop.ask(ANN)
    for seconds in (-5, 6, 6):
        shop.skip(seconds)
        shop.send()
    assert (len(server.mails), shop.alerts) == (1, [])


def test_check_your_mail_offers_to_resend_or_correct(shop):
    visitor = shop.visitor()
    response = visitor.post("/signup", email=ANN)
    assert "example" not in str(response.headers)
    page = visitor.follow(response)
    assert re.search(f"{ANN}.*Send it again.*takes a minute.*Wrong address", text_of(page))
    assert f'value="{ANN}"' in visitor.open("/signup?correct").text
    assert ANN not in shop.visitor().open("/signup").text + shop.visitor().open("/check-mail").text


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


@pytest.mark.parametrize(
    ("given_next", "lands"),
    [
        ("/cart?item=3", "/cart?item=3"),
        ("https://shop.example.com/cart", "https://shop.example.com/cart"),
        ("https://www.example.com/x", "https://www.example.com/x"),
        *[
            (elsewhere, "/")
            for elsewhere in (
                *["//evil.example", "/\\evil.example", "/\t/evil.example", "javascript:alert(1)", "evil.example"],
                *["https://shop.example.com.evil.example/", "https://shop.example.com@evil.example/"],
                *["http://shop.example.com/", "https://shop.example.com:8443/", "/x\r\nSet-Cookie: a=b"],
            )
        ],
    ],
)
def test_return_addresses_stay_within_the_shop(shop, given_next, lands):
    shop.configure(shop_url="https://www.example.com/")
    shop.customer(ANN)
    assert shop.visitor().sign_in(ANN, next=given_next).location == lands
    visitor = shop.visitor()
    visitor.open("/login", query_string={"next": given_next})
    assert visitor.sign_in(ANN).location == lands


def test_the_page_that_a_customer_came_from_lasts_through_signup(make_shop, server):
    shop = make_shop(base_url="https://shop.example.com/account")
    visitor = shop.visitor()
    visitor.open("/login", headers={"Referer": "https://shop.example.com/cart"})
    visitor.open("/signup", headers={"Referer": "https://shop.example.com/"})
    visitor.open("/signup", headers={"Referer": "https://shop.example.com/account/login"})
    visitor.post("/signup", email=ANN)
    shop.send()
    assert visitor.use(server.mails[0]).location == "https://shop.example.com/cart"


def test_the_account_pages_lead_back_to_the_shop(shop, server):
    shop.customer(ANN)
    ann = shop.visitor()
    assert ann.open("/logout?next=/cart").location == "/cart"
    assert ann.open("/logout?next=//evil.example").location == "/login"
    assert "Sign in" in text_of(ann.follow(ann.open("/change-password?next=/orders")))
    assert "Current password" in text_of(ann.follow(ann.sign_in(ANN)))
    assert ann.post("/change-password", current_password=PASSWORD, password=OTHER_PASSWORD).location == "/orders"
    ann.open("/change-address?next=/details")
    ann.post("/change-address", email="ann@example.org", password=OTHER_PASSWORD)
    shop.send()
    assert ann.use(server.to("ann@example.org")[0]).location == "/details"
    ann.open("/logout?next=/cart")
    assert (ann.post("/logout").location, ann.email) == ("/cart", None)
    assert "notice" not in ann.open("/login").text


def test_the_way_back_lasts_into_another_browser(shop, server):
    for _ in ("signup", "reset"):
        visitor, phone = shop.visitor(), shop.visitor()
        visitor.open("/login?next=/members/")
        visitor.post("/signup", email=ANN)
        shop.send()
        phone.open(server.mails[-1].link)
        assert phone.use(server.mails[-1]).location == "/members/"


def test_the_shop_can_fill_in_the_address(shop):
    assert 'value="a&#34;+b@example.com"' in shop.visitor().open("/signup?email=a%22%2Bb@example.com").text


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
        assert page.status_code in (200, 405) or (url, page.location) == (f"{prefix}/login", f"{prefix}/"), url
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


def posts_allowed(shop, peer, *forwarded):
    visitor = shop.visitor(peer)
    statuses = [visitor.post("/signup", {"X-Forwarded-For": each}, email=ANN).status_code for each in forwarded]
    assert set(statuses) <= {302, 429}
    return statuses.count(302)


def test_the_client_limit_cannot_be_dodged_or_spent_by_another(shop):
    shop.configure(client_limit=2)
    assert posts_allowed(shop, "127.0.0.1", *[f"198.51.100.{n}, 192.0.2.1" for n in range(4)]) == 2
    assert posts_allowed(shop, "::ffff:127.0.0.1", "192.0.2.1", "198.51.100.0") == 1
    assert posts_allowed(shop, "192.0.2.7", "192.0.2.8", "192.0.2.8", "192.0.2.9") == 2
    assert posts_allowed(shop, "127.0.0.1", "192.0.2.8") == 1
    assert posts_allowed(shop, "::1", *[f"2001:db8:0:1::{n}" for n in range(3)], "2001:db8:0:2::1") == 3
    limited = shop.visitor("192.0.2.7")
    assert 3500 < int(limited.post("/signup", email="other@example.com").headers["Retry-After"]) <= 3600
    assert limited.post("/forgot-password", email=ANN).status_code == 302
    shop.skip(3600)
    assert posts_allowed(shop, "192.0.2.7", "") == 1
    shop.skip(3600)
    shop.send()
    assert shop.sql("SELECT * FROM limits") == []


def test_only_failures_use_up_the_limit_of_a_shared_address(shop):
    shop.configure(client_limit=2)
    for email in (ANN, "bob@example.com", "cy@example.com"):
        shop.customer(email)
    tries = [PASSWORD, "wrong", PASSWORD, PASSWORD, "wrong", PASSWORD]
    assert [shop.visitor().sign_in(ANN, each).status_code for each in tries] == [302, 200, 302, 302, 200, 429]


@pytest.mark.parametrize("path", ["/signup", "/forgot-password", "/new-link"])
def test_a_bot_that_fills_every_field_gets_the_usual_answer_and_no_mail(shop, path):
    bot = shop.visitor()
    fields = dict.fromkeys(re.findall(r'<input (?!type="hidden")[^>]*name="(\w+)"', bot.open(path).text), ANN)
    fooled = text_of(bot.follow(bot.post(path, **fields)))
    assert shop.sql("SELECT * FROM accounts") == []
    assert text_of(bot.follow(bot.post(path, email=ANN))) == fooled


def test_clients_are_told_apart_with_ports_and_behind_several_proxies(shop):
    shop.configure(client_limit=1, trusted_proxies="127.0.0.1, 10.0.0.0/8")
    assert posts_allowed(shop, "127.0.0.1", "192.0.2.1:4711", "192.0.2.2:4711", "192.0.2.1:4712", "192.0.2.2") == 2
    assert posts_allowed(shop, "127.0.0.1", "[2001:db8:1::1]:80", "[2001:db8:2::1]", "2001:db8:1::2") == 2
    assert posts_allowed(shop, "127.0.0.1", "192.0.2.3, 10.0.0.2:80, 10.0.0.1", "192.0.2.4, 10.0.0.1") == 2
    assert posts_allowed(shop, "127.0.0.1", "192.0.2.5, 192.0.2.3, 10.0.0.1", "10.0.0.9, 192.0.2.4") == 0
    assert posts_allowed(shop, "127.0.0.1", "192.0.2.6, unknown, 10.0.0.1", "192.0.2.7, unknown, 10.0.0.1") == 1


@pytest.mark.parametrize(("path", "email"), [("/login", ANN), ("/login", "no@example.com"), ("/admin/login", ADMIN)])
def test_guessing_slows_down_for_each_address(shop, path, email):
    shop.customer(ANN)
    shop.admin()

    def guess(number):
        return shop.visitor(f"192.0.2.{number}").post(path, email=email.upper(), password="guess").status_code

    assert [guess(number) for number in range(12)] == [200] * 10 + [429] * 2
    shop.configure()
    shop.skip(31)
    assert [guess(20), guess(21)] == [200, 429]
    shop.skip(31)
    assert guess(22) == 429


def test_a_guesser_cannot_lock_the_customer_out(shop, server):
    shop.customer(ANN)
    guesser, customer = shop.visitor("192.0.2.66"), shop.visitor()
    assert [guesser.sign_in(ANN, "guess").status_code for _ in range(11)][-1] == 429
    customer.post("/forgot-password", email=ANN)
    shop.send()
    customer.use(server.mails[1], OTHER_PASSWORD)
    assert [guesser.sign_in(ANN, "guess").status_code for _ in range(11)][-1] == 429
    assert customer.sign_in(ANN, OTHER_PASSWORD).status_code == 302


def test_guessing_slows_down_for_each_client_across_workers(make_shop):
    port = free_port()
    shop = make_shop(base_url=f"http://127.0.0.1:{port}", client_limit=5)
    shop.serve(port, "--workers", 3)
    browser = Browser(shop.home.settings.base_url)
    statuses = [browser.submit("/login", email=f"c{n}@example.com", password="guess").status for n in range(9)]
    assert statuses == [200] * 5 + [429] * 4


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
            event.listen(shop.home.db._engine, "connect", lambda opened, _: opened.execute("PRAGMA max_page_count = 1"))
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


def test_no_password_is_hashed_inside_a_write_transaction(shop, server, monkeypatch):
    from argon2 import PasswordHasher

    hashed = []
    for name in ("hash", "verify"):
        method = getattr(PasswordHasher, name)

        def spy(*args, original=method):
            with closing(sqlite3.connect(shop.home.db.path, timeout=0)) as other:
                hashed.append(other.execute("BEGIN IMMEDIATE"))
            return original(*args)

        monkeypatch.setattr(PasswordHasher, name, spy)
    customer = shop.customer(ANN)
    assert customer.sign_in(ANN).status_code == 302
    assert customer.post("/change-password", current_password=PASSWORD, password=OTHER_PASSWORD).status_code == 302
    assert len(hashed) == 4
