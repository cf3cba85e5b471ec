"""Signing up, confirming, signing in and resetting, through the pages and a real mail server."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.http import Browser
from tests.support.shop import OTHER_PASSWORD, PASSWORD, free_port, text_of

ANN = "ann@example.com"


def test_sign_up_confirm_sign_out_sign_in_and_reset(shop, server):
    visitor = shop.visitor()
    assert ANN in text_of(visitor.follow(visitor.post("/signup", email=ANN)))
    shop.send()
    assert "Create your password" in text_of(visitor.open(server.mails[0].link))
    assert ANN in text_of(visitor.follow(visitor.use(server.mails[0])))

    visitor.post("/logout")
    assert visitor.open("/").location == "/login"
    assert visitor.sign_in(ANN).location == "/"

    elsewhere = shop.visitor()
    elsewhere.post("/forgot-password", email=ANN)
    shop.send()
    assert "you already have an account" in server.mails[1].text
    assert visitor.email == ANN, "asking for a reset changes nothing"
    assert elsewhere.use(server.mails[1], OTHER_PASSWORD).location == "/"
    assert (visitor.email, elsewhere.email) == (None, ANN)
    assert elsewhere.sign_in(ANN).status_code == 200
    assert elsewhere.sign_in(ANN, OTHER_PASSWORD).status_code == 302

    shop.send()
    assert "password was changed" in server.mails[2].message["Subject"]
    assert "/link" not in server.mails[2].text
    assert shop.column("SELECT password_hash FROM accounts")[0].startswith("$argon2id$v=19$m=19456,t=2,p=1$")
    assert shop.sql("SELECT * FROM payloads") == []


def test_the_mail_is_well_formed(make_shop, server):
    shop = make_shop(shop_name='Café "<b>", Müller & Söhne', support_email="help@example.com", time_zone="Asia/Tokyo")
    shop.ask("o'brien+tag@example.com")
    shop.send()
    [mail] = server.mails
    message = mail.message
    assert not message.defects
    assert mail.raw.isascii()
    assert not re.search(rb"(?<!\r)\n", mail.raw)
    assert message["From"].addresses[0].display_name == 'Café "<b>", Müller & Söhne'
    assert message["Subject"] == 'Confirm your Café "<b>", Müller & Söhne account'
    assert (message["Auto-Submitted"], message["Reply-To"]) == ("auto-generated", "help@example.com")
    assert abs(message["Date"].datetime.timestamp() - mail.at) < 30
    assert re.fullmatch(r"<\w+@example\.com>", mail.id)
    assert re.fullmatch(r"https://shop\.example\.com/link\?t=[a-z0-9]{40}", mail.link)
    html = message.get_body(["html"]).get_content()
    assert f'href="{mail.link}"' in html
    assert "<b>" not in html
    assert "brien" not in html + mail.text
    [expiry] = shop.column("SELECT strftime('%H:%M', expires_at / 1000, 'unixepoch', '+9 hours') FROM intents")
    assert f"until {expiry} JST" in mail.text
    assert shop.column("SELECT correlation FROM attempts") == ["Q00001"]


def test_get_and_head_never_use_a_link_up(shop, server):
    shop.ask(ANN)
    shop.send()
    for method in ("GET", "HEAD", "GET"):
        assert shop.visitor().open(server.mails[0].link, method=method).status_code == 200
    assert shop.counts["redemptions"] == 0
    assert shop.visitor().use(server.mails[0]).status_code == 302


@pytest.mark.parametrize("query", ["t={}&utm_source=x", "utm=1&amp;t={}", "t={}?fbclid=9", "t={}).", "a=t&t={}%20"])
def test_a_link_survives_what_mail_programs_do_to_it(shop, server, query):
    shop.ask(ANN)
    shop.send()
    headers = {"Referer": "https://webmail.example.net/", "Sec-Fetch-Site": "cross-site"}
    page = shop.visitor().open("/link?" + query.format(server.mails[0].token), headers=headers)
    assert f'name="t" value="{server.mails[0].token}"' in page.text


def test_a_dead_link_says_why_and_offers_a_new_one(shop, server):
    shop.customer(ANN)
    shop.ask("bob@example.com")
    shop.send()
    used, unused = server.mails
    visitor = shop.visitor()
    cut = visitor.open(unused.link[:-3])
    shop.skip(86400)
    for page, words in [
        (visitor.open(used.link), "already used"),
        (visitor.use(used), "already used"),
        (visitor.open(unused.link), "has expired"),
        (visitor.use(unused), "has expired"),
        (cut, "cut short"),
        (visitor.open("/link"), "cut short"),
    ]:
        assert page.status_code in (404, 410)
        assert words in text_of(page)
        assert "Get a new link" in text_of(page)


def test_a_request_after_use_or_expiry_gets_a_new_link(shop, server):
    shop.ask(ANN)
    shop.send()
    shop.skip(86401)
    shop.ask(ANN)
    shop.send()
    shop.visitor().use(server.mails[1])
    shop.ask(ANN)
    shop.send()
    assert len({mail.token for mail in server.mails}) == 3
    assert shop.sql("SELECT purpose, generation FROM intents ORDER BY id") == [
        ("verify", 1),
        ("verify", 2),
        ("reset", 1),
    ]


def test_a_superseded_link_works_until_a_password_is_set(shop, server):
    shop.ask(ANN)
    shop.send()
    shop.skip(86400 * 0.95)
    shop.ask(ANN)
    shop.send()
    older, newer = server.mails
    assert older.token != newer.token
    assert shop.visitor().use(older).status_code == 302
    assert shop.visitor().use(newer).status_code == 410


def test_simultaneous_signups_and_uses_across_processes(make_shop, server):
    port = free_port()
    shop = make_shop(base_url=f"http://127.0.0.1:{port}", client_limit=100)
    web = shop.serve(port, "--workers", 4)

    def all_at_once(path, field, value):
        forms = [Browser(shop.home.settings.base_url).fill(path, **{field: value.format(n)}) for n in range(16)]
        with ThreadPoolExecutor(16) as pool:
            return sorted(page.status for page in pool.map(lambda submit: submit(), forms))

    assert all_at_once("/signup", "email", ANN) == [302] * 16
    senders = [shop.start_sender() for _ in range(3)]
    assert [(sender.communicate()[0], sender.returncode) for sender in senders] == [("", 0)] * 3
    [mail] = server.mails
    assert shop.column("SELECT count(*) FROM intents") == [1]
    assert shop.files_holding(mail.token) == []

    assert all_at_once(mail.link, "password", PASSWORD + " {}") == [302] + [410] * 15
    web.terminate()
    log = web.communicate()[0]
    assert "confirmed account=1" in log
    assert not any(secret in log for secret in (mail.token, ANN, PASSWORD))


def test_every_state_of_an_address_gets_the_same_answer(shop, server):
    visitor = shop.visitor()

    def answers():
        found = []
        for response in (
            visitor.sign_in(ANN, "not the password"),
            visitor.post("/forgot-password", email=ANN),
            visitor.open("/check-mail"),
            visitor.sign_in(ANN, "not the password"),
            visitor.post("/signup", email=ANN),
            visitor.open("/check-mail"),
        ):
            text = re.sub(r'name="csrf_token" value="[^"]+"', "", response.text)
            found.append((response.status, list(response.headers), text))
        return found

    new_then_stranger = answers()
    assert answers() == new_then_stranger, "unconfirmed"
    shop.send()
    shop.visitor().use(server.mails[0])
    assert answers() == new_then_stranger, "active"
    server.close()
    shop.admin().post("/admin/customers/1/disable")
    assert answers() == new_then_stranger, "disabled, with the mail server down"


def test_strangers_and_disabled_accounts_get_no_mail_and_are_not_counted(shop, server):
    shop.customer(ANN)
    shop.admin().post("/admin/customers/1/disable")
    before = shop.counts
    shop.ask(ANN)
    shop.ask("stranger@example.com", signup=False)
    shop.skip(600)
    shop.send()
    assert (len(server.mails), shop.counts, shop.alerts) == (1, before, [])

    shop.ask("stranger@example.com")
    shop.send()
    assert shop.visitor().use(server.mails[1]).status_code == 302
    assert shop.counts["intents"] == 2


def test_counts_keep_intents_attempts_and_redemptions_apart(shop, server):
    shop.configure(connections=1)
    server.script.extend([0, "drop", "451 later", 0, 0])
    for number in range(5):
        shop.ask(f"c{number}@example.com")
    shop.send()
    shop.visitor().use(server.mails[0])
    shop.ask("c3@example.com")
    assert shop.counts == {
        "intents": 5,
        "outstanding": 2,
        "attempts": 5,
        "accepted": 3,
        "not_sent": 1,
        "unknown": 1,
        "unknown_unsettled": 1,
        "redemptions": 1,
        "leases_recovered": 0,
    }
