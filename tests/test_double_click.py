"""A form that is sent twice does its work once, and both answers say so."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.shop import OTHER_PASSWORD, PASSWORD, form_of, text_of

ANN, NEW = "ann@example.com", "new@example.org"


def test_a_double_click_on_the_form_shares_one_mail(shop, server):
    visitor = shop.visitor()
    form = form_of(visitor.open("/signup"), email=ANN)
    for seconds in (1, 60, 0):
        if seconds:
            visitor.open(**form)
        shop.send()
        shop.skip(seconds)
    assert len(server.mails) == 1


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
def test_a_double_click_ends_on_the_success_page(shop, server, task, words, signed_in, event, first_answer):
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
        assert (answer.status_code == 410 or answer.location.startswith("/login"), other.email) == (True, None)
        shop.skip(wait)
