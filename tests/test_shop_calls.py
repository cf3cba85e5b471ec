"""The calls by which a shop's own forms sign customers in and out."""

import pytest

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
