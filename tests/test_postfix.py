"""Evidence from a Postfix log: written lines first, then Debian's real Postfix."""

import os
import re
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
import tracemalloc
from datetime import datetime
from pathlib import Path

import pytest

from shopdoor.transports.contract import Question
from shopdoor.transports.postfix_log import delivery_reports, look_up
from tests.support.shop import free_port, is_listening, program, sign_up, wait_for

KEY = "00ff" * 8
NAMED = f"cleanup[1]: A1B2C3: message-id=<{KEY}@example.com>"
QUEUED = "qmgr[2]: A1B2C3: from=<shop@example.com>, size=912, nrcpt=1 (queue active)"
STAMPS = {
    "classic": lambda moment: f"{moment:%b} {moment.day:2} {moment:%H:%M:%S}",
    "rfc3339": lambda moment: moment.astimezone().isoformat(),
}


def lines(texts, style="rfc3339", ago=0):
    stamp = STAMPS[style](datetime.fromtimestamp(time.time() - ago))
    return "".join(f"{stamp} vm postfix/{text}\n" for text in texts)


def evidence(log):
    now = int(time.time() * 1000)
    return [answer[1:] for answer in look_up(log, [Question(1, KEY, now - 20_000, now)])]


@pytest.mark.parametrize("style", STAMPS)
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([NAMED, QUEUED], [("found", "A1B2C3")]),
        ([NAMED, "smtp[3]: A1B2C3: to=<a@b.c>, relay=none, dsn=4.4.1, status=deferred (x)"], [("found", "A1B2C3")]),
        ([NAMED, "cleanup[1]: A1B2C3: removed (discarded)"], [("found", "A1B2C3")]),
        ([NAMED, "cleanup[1]: A1B2C3: removed (canceled)"], [("absent", None)]),
        ([NAMED], []),
        ([QUEUED, NAMED], []),
        ([NAMED, QUEUED.replace("A1B2C3", "A1B2C34")], []),
        ([NAMED, "cleanup[1]: A1B2C3: message-id=<other@example.net>", QUEUED], []),
        ([NAMED, f"smtpd[4]: warning: bad HELO Jan  4 09:15:02 vm postfix/{QUEUED}"], []),
        ([f"smtp[3]: A1B2C3: host said: message-id=<{KEY}@example.com>", QUEUED], []),
    ],
)
def test_what_the_lines_prove(tmp_path, style, texts, expected):
    (tmp_path / "log").write_text(lines(texts, style))
    assert evidence(tmp_path / "log") == expected


def report(log):
    [found] = delivery_reports(log, [Question(1, KEY, 0, 0, "A1B2C3")])
    return found[1:]


@pytest.mark.parametrize(
    ("code", "category"),
    [("5.4.1", "address"), ("5.4.4", "address"), ("5.2.2", "mailbox_full"), ("5.4.7", "unreachable")],
)
def test_the_cause_of_a_bounce(tmp_path, code, category):
    bounce = f"smtp[3]: A1B2C3: to=<a@b.c>, relay=none, dsn={code}, status=bounced (x)"
    (tmp_path / "log").write_text(lines([NAMED, QUEUED, bounce]))
    assert report(tmp_path / "log") == ("bounced", category, code)


@pytest.mark.parametrize("relay", ["127.0.0.1[127.0.0.1]:10024", "spamfilter"])
def test_behind_a_content_filter_the_fate_is_under_the_second_id(tmp_path, relay):
    filtered = f"smtp[3]: A1B2C3: to=<a@b.c>, relay={relay}, dsn=2.0.0, status=sent (250 ok)"
    bounce = "smtp[3]: D4E5F6: to=<a@b.c>, relay=mx.b.c[192.0.2.1]:25, dsn=5.1.1, status=bounced (x)"
    (tmp_path / "log").write_text(lines([NAMED, QUEUED, NAMED.replace("A1B2C3", "D4E5F6"), filtered, bounce]))
    assert report(tmp_path / "log") == ("bounced", "address", "5.1.1")


def test_an_earlier_attempts_cancellation_proves_nothing_about_this_one(tmp_path):
    (tmp_path / "log").write_text(lines([NAMED, "cleanup[1]: A1B2C3: removed (canceled)"], ago=400))
    assert evidence(tmp_path / "log") == []


def test_the_proof_may_span_the_rotation(tmp_path):
    (tmp_path / "log.1").write_text(lines([NAMED]))
    (tmp_path / "log").write_bytes(b"\xff not text\n" + lines([QUEUED]).encode())
    assert evidence(tmp_path / "log") == [("found", "A1B2C3")]


def test_a_gigabyte_log_is_read_in_little_memory(tmp_path):
    with (tmp_path / "log").open("w") as log:
        log.seek(1 << 30)
        log.write("\n" + lines([NAMED, QUEUED]) + lines(["smtpd[5]: connect from elsewhere"]) * 100_000)
    tracemalloc.start()
    found = evidence(tmp_path / "log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [("found", "A1B2C3")]
    assert peak < 20 << 20


def test_an_unreadable_log_raises_an_alert_and_sending_goes_on(shop, server, tmp_path):
    shop.configure(postfix_log=tmp_path / "log")
    server.script.append("lose")
    shop.ask("ann@example.com")
    shop.send()
    shop.skip(301)
    shop.send()
    assert (len(server.mails), shop.alerts) == (1, ["unknown_unsettled"])
    (tmp_path / "log").touch()
    shop.send()
    assert shop.alerts == []


MAIN_CF = """compatibility_level = 3.6
queue_directory = {root}/queue
data_directory = {root}/data
maillog_file = {root}/mail.log
maillog_file_prefixes = {root}
myhostname = mail.example.test
inet_interfaces = loopback-only
inet_protocols = ipv4
mydestination =
mynetworks = 127.0.0.0/8
alias_maps =
alias_database =
default_transport = discard
relay_transport = discard
transport_maps = inline:{{ {{slow.example = retry:4.4.1 no answer}}, {{gone.example = error:5.1.1 secret words}} }}
smtpd_reject_unlisted_recipient = no
smtpd_peername_lookup = no
"""
# No smtp delivery agent is defined, so this instance cannot relay.
MASTER_CF = """127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
discard unix - - n - - discard
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""


@pytest.fixture
def postfix():
    command = program("postfix")
    if os.geteuid():
        pytest.skip("starting Postfix needs root")
    with tempfile.TemporaryDirectory() as folder:
        root, port = Path(folder), free_port()
        root.chmod(0o755)
        for name in ("etc", "queue"):
            (root / name).mkdir()
        for name, text in [("main.cf", MAIN_CF), ("master.cf", MASTER_CF)]:
            (root / "etc" / name).write_text(text.format(root=root, port=port))
            os.utime(root / "etc" / name, (0, 0))  # Postfix waits for a file that was only just written
        subprocess.run([command, "-c", root / "etc", "start"], check=True)
        try:
            wait_for(lambda: is_listening(port))
            yield port, root / "mail.log"
        finally:
            subprocess.run([command, "-c", root / "etc", "stop"], check=True)


def lossy_proxy(port, script):
    """Swallows the final "250", or the final "dot" so that Postfix never takes the mail."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                self.wfile.write(reply := upstream.recv(4096))
                for line in self.rfile:
                    swallow = script.pop(0) if line == b".\r\n" and script else None
                    if swallow == "dot":
                        return
                    upstream.sendall(line)
                    if line == b".\r\n" or not reply.startswith(b"354"):
                        reply = upstream.recv(4096)
                        if swallow:
                            return
                        self.wfile.write(reply)

    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
    return proxy


def test_real_postfix_behind_a_lossy_proxy_gives_each_customer_one_copy(shop, postfix):
    port, log = postfix
    with lossy_proxy(port, ["250", "dot", "250"]) as proxy:
        shop.configure(smtp_port=proxy.server_address[1], postfix_log=log, connections=1)
        for number in range(4):
            shop.ask(f"c{number}@example.com")
        shop.send()
        assert shop.outcomes == ["unknown", "unknown", "unknown", "accepted"]
        wait_for(lambda: log.read_text().count("status=sent") == 3)
        shop.skip(301)
        shop.send()
        wait_for(lambda: log.read_text().count("status=sent") >= 4)
        proxy.shutdown()
    assert shop.resolutions[::2] == ["found", "found"]
    assert shop.resolutions[1] in ("resubmitted", "absent")  # Postfix logs the cancellation from 3.10
    taken = {to: queue_id for queue_id, to in re.findall(r"(\w+): to=<(\S+)>.*status=sent", log.read_text())}
    assert len(taken) == log.read_text().count("status=sent") == 4
    assert shop.column("SELECT correlation FROM resolutions")[0] == taken["c0@example.com"]


def test_a_bounce_from_real_postfix_reaches_the_card_and_the_alerts(shop, postfix):
    port, log = postfix
    shop.configure(smtp_port=port, postfix_log=log, connections=1)
    for domain, count in [("example.com", 1), ("slow.example", 1), ("gone.example", 3)]:
        sign_up(shop, count, domain)
    shop.send()
    wait_for(lambda: len(re.findall(r"to=<c\d@.*status=", log.read_text())) == 5)
    shop.skip(400)
    shop.send()
    assert shop.sql("SELECT status, category, code FROM deliveries") == [
        ("passed_on", None, "2.0.0"),
        ("deferred", "unreachable", "4.4.1"),
        *[("bounced", "address", "5.1.1")] * 3,
    ]
    assert (shop.outcomes, shop.alerts) == (["accepted"] * 5, ["mail_bouncing"])
    told = shop.explanation("c0@gone.example")
    assert "bounced" in told.lower() and "5.1.1" in told
    assert shop.files_holding("secret words") == []
