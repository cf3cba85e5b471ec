"""Whatever a customer does, the next page is true and leads to a working account."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from shopdoor.addresses import suggestion
from tests.support.shop import OTHER_PASSWORD, PASSWORD, text_of

ANN, NEW = "ann@example.com", "new@example.org"


def form_of(page, **fields):
    """The first form's address, and what a browser would send."""
    action, form = re.search(r'<form method="post" action="(.*?)"(.*?)</form>', page.text, re.S).groups()
    return {"path": action, "method": "POST", "data": dict(re.findall(r'name="(\w+)" value="(.*?)">\n', form)) | fields}


def click(visitor, page, words):
    return visitor.open(re.search(f'href="([^"]+)">{words}', page.text)[1])


@pytest.mark.parametrize("path", ["/signup", "/change-address"])
@pytest.mark.parametrize("opened", [False, True])
def test_send_it_again_waits_out_the_cooldown_unless_the_link_is_opened(shop, server, path, opened):
    visitor = shop.customer(ANN)
    page = visitor.follow(visitor.post(path, email=NEW, password=PASSWORD))
    shop.send()
    shop.skip(1)
    assert "at most 3 links an hour" in text_of(visitor.follow(visitor.open(**form_of(page))))
    shop.send()
    [first] = server.to(NEW)
    shop.skip(1)
    if opened:
        visitor.open(first.link)
    shop.skip(60)
    shop.send()
    assert [mail.link for mail in server.to(NEW)] == [first.link] * (1 if opened else 2)


def test_a_double_click_on_the_form_shares_one_mail(shop, server):
    visitor = shop.visitor()
    form = form_of(visitor.open("/signup"), email=ANN)
    for seconds in (1, 60, 0):
        if seconds:
            visitor.open(**form)
        shop.send()
        shop.skip(seconds)
    assert len(server.mails) == 1


@pytest.mark.parametrize("fate", ["cleared away", "deleted", "active"])
def test_get_a_new_link_always_mails_one(shop, server, fate):
    if fate != "cleared away":
        ann = shop.customer(ANN)
    shop.ask(ANN)
    shop.send()
    old = server.mails[-1]
    if fate == "deleted":
        ann.post("/delete-account", password=PASSWORD)
    for _ in range(2):  # nothing is cleared away until the clock has kept to its new time
        shop.skip(9 * 86400)
        shop.send()
    assert len(shop.sql("SELECT * FROM accounts")) == (fate == "active")
    visitor = shop.visitor()
    for link in (old.link, old.link[:-3]):
        sent = len(server.mails)
        visitor.open(**form_of(click(visitor, visitor.open(link), "Get a new link"), email=ANN))
        shop.send()
        assert visitor.use(server.mails[sent]).status_code == 302
    assert "Change email address" in text_of(visitor.open(old.link[:-3]))


def test_forgot_password_offers_an_account(shop):
    visitor = shop.visitor()
    assert "Create an account" in text_of(visitor.open("/forgot-password"))
    page = visitor.follow(visitor.post("/forgot-password", email=ANN))
    assert f'value="{ANN}"' in click(visitor, page, "Create an account").text


def open_form(shop, server, task):
    """Return a browser and the form that it is about to send."""
    visitor = shop.visitor() if task == "create" else shop.customer(ANN)
    if task == "password":
        return visitor, form_of(visitor.open("/change-password"), current_password=PASSWORD, password=OTHER_PASSWORD)
    if task == "delete":
        return visitor, form_of(visitor.open("/delete-account"), password=PASSWORD)
    if task.startswith("move"):
        visitor.post("/change-address", email=NEW, password=PASSWORD)
    else:
        shop.ask(ANN)
    shop.send()
    if task == "move":
        return visitor, form_of(visitor.open(server.mails[-1].link))
    visitor = shop.visitor()
    return visitor, form_of(visitor.open(server.mails[-1].link), password=PASSWORD)


@pytest.mark.parametrize("first_answer", ["dropped", "cookies kept", "still on its way"])
@pytest.mark.parametrize(
    ("task", "words", "signed_in", "event"),
    [
        ("create", "You are signed in", ANN, "confirmed"),
        ("reset", "password is changed", ANN, "password_reset"),
        ("password", "password is changed", ANN, "password_changed"),
        ("move", "address is changed", NEW, "moved"),
        ("move elsewhere", "address is changed", NEW, "moved"),
        ("delete", "account is deleted", None, "erased"),
    ],
)
def test_a_double_tap_ends_on_the_success_page(shop, server, task, words, signed_in, event, first_answer):
    visitor, form = open_form(shop, server, task)
    first = visitor if first_answer == "cookies kept" else shop.visitor()
    first.client._cookies = copy.copy(visitor.client._cookies)
    with ThreadPoolExecutor(2 if first_answer == "still on its way" else 1) as pool:
        _, second = pool.map(lambda each: each.open(**form), (first, visitor))
    assert text_of(visitor.follow(second)).count(words) == 1
    assert (visitor.email, shop.events.count(event)) == (signed_in, 1)


@pytest.mark.parametrize("task", ["create", "reset", "password", "move elsewhere"])
def test_a_used_form_grants_nothing_without_the_password_or_later(shop, server, task):
    visitor, form = open_form(shop, server, task)
    other = shop.visitor()
    other.client._cookies = copy.copy(visitor.client._cookies)
    visitor.open(**form)
    for change, wait in (
        ({"password": ""}, 0),
        ({"password": "a guess 8 zebra"}, 0),
        ({"csrf_token": ""}, 61),
        ({}, 0),
    ):
        answer = other.open(**form | {"data": form["data"] | change})
        assert (answer.status_code == 410 or answer.location == "/login", other.email) == (True, None)
        shop.skip(wait)


def test_someone_who_is_signed_in_is_not_asked_to_sign_in(shop):
    ann = shop.customer(ANN)
    assert [ann.open(path).location for path in ("/login?next=/cart", "/login")] == ["/cart", "/"]


def test_the_typed_address_does_not_stay_for_the_next_person(shop):
    ann = shop.customer(ANN)
    ann.post("/forgot-password", email=NEW)
    ann.post("/logout")
    assert NEW not in ann.open("/check-mail").text + ann.open("/signup?correct").text
    ann.sign_in(ANN)
    ann.post("/change-address", email=NEW, password=PASSWORD)
    shop.skip(31 * 86400)
    assert NEW not in ann.open("/check-mail").text + ann.open("/signup?correct").text


def test_a_slip_in_a_well_known_domain_gets_a_suggestion(shop):
    visitor = shop.visitor()
    page = visitor.follow(visitor.post("/signup", email="Ann@gmial.com"))
    assert 'value="Ann@gmail.com"' in click(visitor, page, "Did you mean gmail.com").text
    slips = {"gmail.con": "gmail.com", "gnail.com": "gmail.com", "hotmail.co": "hotmail.com", "yaho.com": "yahoo.com"}
    assert {slip: suggestion(f"a@{slip}")[2:] for slip in slips} == slips
    real = ["gmail.com", "ymail.com", "mail.com", "hotmail.no", "yahoo.com.au", "gmx.at", "acme.com", "example.com"]
    assert [domain for domain in real if suggestion(f"a@{domain}")] == []
