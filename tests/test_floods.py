"""The real server, with posts that cannot finish because the write lock is held."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from shopdoor.web.admission import QUEUE_LENGTHS
from tests.support.http import Browser
from tests.support.shop import PASSWORD, free_port, wait_for

ANN = "ann@example.com"


@pytest.fixture
def served(make_shop, server):
    port = free_port()
    shop = make_shop(server=server, base_url=f"http://127.0.0.1:{port}", client_limit=1000)
    shop.customer(ANN)
    return shop, shop.serve(port, "--workers", 1), Browser(f"http://127.0.0.1:{port}")


@pytest.mark.parametrize(
    ("form", "fields", "places", "status"),
    [("/signup", {}, QUEUE_LENGTHS["writes"], 302), ("/login", {"password": "wrong"}, QUEUE_LENGTHS["passwords"], 200)],
)
def test_posts_past_the_queue_are_refused_while_the_shop_is_answered(served, form, fields, places, status):
    shop, web, browser = served
    assert browser.submit("/login", email=ANN, password=PASSWORD).status == 302
    guest = Browser(browser.origin)
    posts = [guest.fill(form, email=f"c{number}@example.com", **fields) for number in range(places + 5)]
    with ThreadPoolExecutor(len(posts)) as threads, shop.home.db.write():
        answers = [threads.submit(post) for post in posts]
        wait_for(lambda: sum(answer.done() for answer in answers) == 5)
        assert ANN in browser.get("/session").text and guest.get("/signup").status == 200
        assert sum(answer.done() for answer in answers) == 5
    assert sorted(answer.result().status for answer in answers) == [status] * places + [503] * 5
    assert shop.alerts == ["flood"]
    shop.skip(3601)
    shop.send()
    assert shop.alerts == []
    web.terminate()
    assert "overloaded page=" in web.communicate()[0]


def test_half_sent_requests_hold_nobody_up(served, cleanup):
    *_, browser = served
    for _ in range(10):
        cleanup(socket.create_connection(("127.0.0.1", int(browser.origin.rpartition(":")[2])))).sendall(b"GET /si")
    assert browser.get("/signup").status == 200


def test_a_stop_lets_a_waiting_post_finish(served):
    shop, web, browser = served
    with ThreadPoolExecutor(QUEUE_LENGTHS["writes"] + 1) as threads, shop.home.db.write():
        post = browser.fill("/signup", email="bob@example.com")
        answers = [threads.submit(post) for _ in range(QUEUE_LENGTHS["writes"] + 1)]
        wait_for(lambda: any(answer.done() for answer in answers))  # one is refused, so the others are waiting
        web.terminate()
    assert [answer.result().status for answer in answers].count(302) == QUEUE_LENGTHS["writes"]
    assert web.wait(20) == 0


def test_a_malformed_header_is_not_logged(shop):
    web = shop.serve(port := free_port())
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"GET /session HTTP/1.1\r\nHost: x\r\nCookie shopdoor=secrettoken\r\n\r\n")
        assert b" 400 " in client.recv(100)
    web.terminate()
    logged = web.communicate()[0]
    assert "Invalid request" in logged and "secrettoken" not in logged
