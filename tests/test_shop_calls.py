"""The calls by which a shop's own forms sign customers in and out."""

import pytest

from shopdoor.web import admission
from tests.support.shop import OTHER_PASSWORD, PASSWORD

ANN, KEY = "ann@example.com", "a-key-of-sixteen-letters"


@pytest.fixture
def shop(make_shop):
    return make_shop(shop_key=KEY, client_limit=3)


def call(visitor, method, path, client="203.0.113.9", key=KEY, **fields):
    headers = {"Authorization": f"Bearer {key}", "X-Forwarded-For": client}
    return visitor.open(path, method=method, data=fields, headers=headers)


def test_the_shop_signs_a_customer_in_and_out(shop):
    shop.customer(ANN)
    browser = shop.visitor("127.0.0.1")
    assert call(browser, "POST", "/check-password", email=ANN, password=PASSWORD).json["email"] == ANN
    assert browser.email is None
    answer = call(browser, "POST", "/session", email=f" {ANN.upper()}", password=PASSWORD).json
    assert answer["email"] == browser.email == ANN
    assert answer["expires_at"] == pytest.approx(shop.now() / 1000 + 30 * 86400, abs=60)
    assert call(browser, "DELETE", "/session").status_code == 200
    assert browser.email is None and shop.events[-2:] == ["signed_in", "signed_out"]


@pytest.mark.parametrize("path", ["/session", "/check-password"])
def test_failures_look_alike_and_count_against_the_visitor(shop, path):
    shop.customer(ANN)
    browser = shop.visitor("127.0.0.1")
    answers = [call(browser, "POST", path, email=typed, password=OTHER_PASSWORD) for typed in (ANN, "b@c.de", "ann")]
    assert {(each.status_code, each.text) for each in answers} == {(403, answers[0].text)}
    assert call(browser, "POST", path, email=ANN, password=OTHER_PASSWORD).status_code == 429
    assert call(browser, "POST", path, "203.0.113.10", email=ANN, password=PASSWORD).status_code == 200


def test_staff_add_and_delete_a_customer(shop, server):
    browser = shop.visitor("127.0.0.1")
    assert call(browser, "POST", "/customers", email="no address").status_code == 400
    assert call(browser, "POST", "/customers", email=ANN).status_code == 202
    shop.send()
    browser.use(server.to(ANN)[0])
    path = f"/customers/{browser.open('/session').json['id']}"
    assert call(browser, "DELETE", path, key="wrong").status_code == 401 and browser.email == ANN
    assert call(browser, "DELETE", path).status_code == 200 and browser.email is None


@pytest.mark.parametrize("path", ["/session", "/check-password"])
def test_a_browser_that_signed_in_at_the_shop_is_known(shop, path):
    shop.customer(ANN)
    browser, neighbour = shop.visitor("127.0.0.1"), shop.visitor("127.0.0.1")
    call(browser, "POST", "/session", email=ANN, password=PASSWORD)
    call(browser, "DELETE", "/session")
    refused = [call(neighbour, "POST", path, email=ANN, password="guess") for _ in range(4)][-1]
    assert (refused.status_code, "error" in refused.json, "Retry-After" in refused.headers) == (429, True, True)
    assert call(browser, "POST", path, email=ANN, password=PASSWORD).status_code == 200


def test_an_invitation_is_in_the_customers_language_and_leaves_the_staffs_cookies_alone(shop, server):
    shop.configure(languages="en,de")
    answer = call(shop.visitor("127.0.0.1"), "POST", "/customers", email=ANN, lang="de_DE")
    shop.send()
    assert "Set-Cookie" not in answer.headers and "Willkommen" in server.mails[0].text
    assert shop.visitor().use(server.mails[0]).location == "/"


def test_password_checks_wait_in_the_queue_of_the_sign_in_page(shop, monkeypatch):
    monkeypatch.setitem(admission.QUEUE_LENGTHS, "passwords", 0)
    browser = shop.visitor("127.0.0.1")
    for path in ("/session", "/check-password"):
        answer = call(browser, "POST", path, email=ANN, password=PASSWORD)
        assert (answer.status_code, answer.headers["Retry-After"], "error" in answer.json) == (503, "5", True)
    assert [call(browser, "GET", path).status_code for path in ("/session", "/changes")] == [401, 200]
