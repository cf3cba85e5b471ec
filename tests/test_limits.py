"""Limits stop a guesser or a flood, and keep nobody else out."""

import re

import pytest

from tests.support.http import Browser
from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, free_port, text_of

ANN, NEW = "ann@example.com", "new@example.org"


def test_a_browser_that_knew_the_old_password_cannot_keep_the_customer_out(shop, server):
    former, ann = shop.customer(ANN), shop.visitor("192.0.2.1")
    shop.ask(ANN)
    shop.send()
    ann.use(server.mails[1], OTHER_PASSWORD)
    assert [former.sign_in(ANN).status_code for _ in range(11)][-1] == 429
    assert ann.sign_in(ANN, OTHER_PASSWORD).status_code == 302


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


def test_junk_and_weak_passwords_do_not_block_a_valid_link(shop, server):
    shop.configure(client_limit=2)
    shop.ask(ANN)
    shop.send()
    for _ in range(3):
        assert shop.visitor().post("/link", t="junk", password=PASSWORD).status_code == 404
        assert shop.visitor().use(server.mails[0], "password123").status_code == 200
    assert shop.visitor().use(server.mails[0]).status_code == 302


def test_a_known_browser_gets_in_past_a_neighbours_guesses_even_after_a_restart(shop):
    shop.configure(client_limit=2)
    ann = shop.customer(ANN)
    ann.post("/logout")
    ann.client._cookies = {key: cookie for key, cookie in ann.client._cookies.items() if cookie.max_age}
    assert [shop.visitor().sign_in(ANN, "guess").status_code for _ in range(3)] == [200, 200, 429]
    assert ann.sign_in(ANN).status_code == 302
    assert [shop.visitor().sign_in(ANN).status_code, ann.sign_in(NEW).status_code] == [429, 429]
    assert [ann.sign_in(ANN, "guess").status_code for _ in range(11)] == [200] * 10 + [429]


def test_an_account_may_name_only_a_few_new_addresses_a_day(shop, server):
    ann = shop.customer(ANN)
    pages = [ann.post("/change-address", email=f"c{n}@example.org", password=PASSWORD) for n in (0, 0, 1, 2, 3, 4, 5)]
    assert [page.status_code for page in pages] == [302] * 6 + [200]
    assert "too many" in text_of(pages[-1]) and "c4@example.org" in text_of(ann.open("/"))
    assert ann.post("/change-address/resend").status_code == 302
    shop.skip(86400)
    assert ann.post("/change-address", email=NEW, password=PASSWORD).status_code == 302
