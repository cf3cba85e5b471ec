"""The owner hears of trouble through a monitor's heartbeat and a webhook. Both are stand-ins on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shopdoor.database import DatabaseProblem
from shopdoor.install import doctor_mail
from tests.support.shop import free_port, sign_up

ANN, PING, TOPIC = "ann@example.com", "/api/push/secret?status=up&msg=OK", "/secret-topic"


class Monitor(ThreadingHTTPServer):
    def __init__(self):
        self.pings, self.texts, self.status, self.on_call = [], [], 200, lambda: None
        monitor = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.answer(monitor.pings, self.path)

            def do_POST(self):
                assert (self.path, self.headers.get_content_type()) == (TOPIC, "text/plain")
                self.answer(monitor.texts, self.rfile.read(int(self.headers["Content-Length"])).decode())

            def answer(self, calls, call):
                monitor.on_call()
                calls += [call] * (monitor.status == 200)
                self.send_response(monitor.status)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def monitor(cleanup):
    return cleanup(Monitor())


@pytest.fixture
def shop(make_shop, monitor):
    origin = f"http://127.0.0.1:{monitor.server_port}"
    return make_shop(heartbeat_url=origin + PING, notify_url=origin + TOPIC, shop_name="Bäckerei")


def minutes(shop, count):
    for _ in range(count):
        shop.skip(60)
        shop.send()


def test_an_outage_in_a_quiet_shop_stops_the_heartbeat_and_is_told_once_each_way(shop, server, monitor):
    minutes(shop, 3)
    assert (monitor.pings, monitor.texts) == ([PING] * 3, [])
    shop.configure(smtp_port=free_port())
    minutes(shop, 5)
    pings = len(monitor.pings)
    minutes(shop, 10)
    [text] = monitor.texts
    assert text.startswith("Bäckerei: Outage") and "refused" in text and len(monitor.pings) == pings
    shop.configure(smtp_port=server.port)
    minutes(shop, 3)
    assert len(monitor.pings) == pings + 3 and len(monitor.texts) == 2 and "Cleared" in monitor.texts[1]


def test_advice_is_told_without_an_address_and_the_heartbeat_goes_on(shop, server, monitor):
    shop.configure(unknown_policy="hold")
    server.script.append("drop")
    shop.ask(ANN)
    minutes(shop, 8)
    [text] = monitor.texts
    assert "Advice" in text and "@" not in text and len(monitor.pings) == 8


def test_a_failed_notification_is_tried_again_and_its_url_stays_out_of_the_log(shop, monitor):
    monitor.status = 500
    failed = shop.cli("send", smtp_port=free_port())
    assert failed.returncode == 0 and "notify_failed" in failed.stderr and "secret" not in failed.stderr
    monitor.status = 200
    shop.configure(smtp_port=free_port())
    minutes(shop, 2)
    assert len(monitor.texts) == 1


def test_no_mail_waits_for_the_monitor(shop, server, monitor):
    mails_by_then = []
    monitor.on_call = lambda: mails_by_then.append(len(server.mails))
    sign_up(shop, 5)
    shop.send()
    assert mails_by_then == [5]


def test_a_database_that_fails_is_told(shop, monitor):
    shop.configure(lease_seconds=1)
    shop.sql("DROP TABLE link_mails")
    for _ in range(2):
        with pytest.raises(DatabaseProblem):
            shop.send()
    assert monitor.pings == [] and ["forms_failing" in text for text in monitor.texts] == [True]


def test_the_doctor_tries_both(shop, monitor):
    assert [finding.verdict for finding in doctor_mail.monitors(shop.home)] == ["ok", "ok"]
    assert (len(monitor.pings), len(monitor.texts)) == (1, 1)
    monitor.status = 404
    findings = list(doctor_mail.monitors(shop.home))
    assert all(each.verdict == "PROBLEM" and "404" in each.text and "secret" not in each.text for each in findings)
