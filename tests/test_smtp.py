"""Every row of the SMTP phase table, against a server that misbehaves on cue."""

import contextlib
import email.policy
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from email.header import decode_header, make_header

import pytest
import trustme

from shopdoor.settings import build_settings
from shopdoor.transports import transport_for
from shopdoor.transports.contract import Mail, Unavailable
from shopdoor.transports.mime import serialise
from shopdoor.transports.smtp import Reply, refusal
from tests.support.mail_server import MailServer
from tests.support.shop import BASICS, free_port

MAIL = Mail("ab12", datetime.now(UTC), "Shop", "shop@example.com", "", "ann@example.com", "Hi", "text\n", "<p>")
USUAL = {
    "GREETING": b"220 hello\r\n",
    "EHLO": b"250-hello\r\n250 AUTH PLAIN\r\n",
    "AUTH": b"235 ok\r\n",
    "DATA": b"354 go\r\n",
    "END": b"250 2.0.0 Ok: queued as 4XyZ12\r\n",
    "QUIT": b"221 bye\r\n",
}
FAULTS = {
    "silence": None,
    "drop": b"",
    "garbage": b"\xff\x00what?\r\n",
    "truncated": b"25",
    "short code": b"25\r\n",
    "overlong": b"250 " + b"x" * 100_000,
    "two codes": b"250-fine\r\n550 not fine\r\n",
    "trickle": b"250-still here\r\n",
}


class ScriptedServer:
    def __init__(self, phase, reply, pipelining=False):
        self.phase, self.reply, self.heard = phase, reply, []
        self.usual = USUAL | ({"EHLO": b"250-hello\r\n250 PIPELINING\r\n"} if pipelining else {})
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()

    def serve(self):
        with self.listener, self.listener.accept()[0] as peer, contextlib.suppress(OSError):
            self.answer(peer, "GREETING")
            for line in peer.makefile("rb"):
                if self.heard[-1] != "DATA":
                    self.answer(peer, line[:4].decode())
                elif line == b".\r\n":
                    self.answer(peer, "END")

    def answer(self, peer, phase):
        self.heard.append(phase)
        if phase != self.phase:
            peer.sendall(self.usual.get(phase, b"250 ok\r\n"))
        elif self.reply == FAULTS["trickle"]:
            for byte in self.reply * 1000:
                peer.sendall(bytes([byte]))
                time.sleep(0.02)
        elif self.reply is not None:
            peer.sendall(self.reply)
            if not self.reply.endswith(b"\n"):
                raise ConnectionAbortedError


def submit(port, may_finish=lambda: True, **settings):
    transport = transport_for(build_settings(BASICS | {"smtp_port": str(port), "ack_timeout": "1"} | settings))
    transport.timeout = 0.7
    with contextlib.closing(transport.connect()) as session:
        return session.submit(MAIL, 1, may_finish)


REFUSALS = {"4xx": b"451 4.3.0 later\r\n", "421": b"421 closing\r\n", "5xx": b"550 no\r\n"}
EVERY_FAILURE = pytest.mark.parametrize("reply", (FAULTS | REFUSALS).values(), ids=list(FAULTS | REFUSALS))


@EVERY_FAILURE
@pytest.mark.parametrize("phase", ["GREETING", "EHLO", "STAR", "AUTH"])
def test_a_failure_while_connecting_is_no_attempt(phase, reply):
    server = ScriptedServer(phase, reply)
    with pytest.raises(Unavailable):
        submit(server.port, smtp_user="u", smtp_password="p", smtp_security="starttls" if phase == "STAR" else "none")
    assert server.heard[-1] == phase


@EVERY_FAILURE
@pytest.mark.parametrize("phase", ["MAIL", "RCPT", "DATA"])
@pytest.mark.parametrize("pipelining", [False, True])
def test_a_failure_before_the_dot_is_not_sent(phase, reply, pipelining):
    """With pipelining this server answers DATA with 354 even after a refusal."""
    server = ScriptedServer(phase, reply, pipelining)
    assert submit(server.port).outcome == "not_sent"
    server.thread.join()
    assert "END" not in server.heard


def test_with_pipelining_the_envelope_goes_in_one_write():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        result = threads.submit(submit, listener.getsockname()[1])
        with listener.accept()[0] as peer:
            peer.sendall(USUAL["GREETING"])
            peer.recv(1000)
            peer.sendall(b"250-hello\r\n250 PIPELINING\r\n")
            assert peer.recv(1000) == b"MAIL FROM:<shop@example.com>\r\nRCPT TO:<ann@example.com>\r\nDATA\r\n"
            peer.sendall(b"250 ok\r\n550 5.1.1 no\r\n354 go on all the same\r\n")
            assert peer.recv(1000) == b""
        assert result.result()[:3] == ("not_sent", "recipient", 550)


@pytest.mark.parametrize("reply", [b"354 go\r\n250 too early\r\n", b"354 go\r\n4"])
def test_a_server_that_speaks_or_leaves_during_the_body_never_gets_the_dot(reply):
    server = ScriptedServer("DATA", reply)
    assert submit(server.port).outcome == "not_sent"
    server.thread.join()
    assert "END" not in server.heard


def test_without_leave_to_finish_the_dot_is_not_written():
    server = ScriptedServer(None, None)
    assert submit(server.port, lambda: False)[:2] == ("not_sent", "late")
    server.thread.join()
    assert server.heard[-1] == "DATA"


@pytest.mark.parametrize("reply", [*FAULTS.values(), b"354 what\r\n", b"550"], ids=[*FAULTS, "3xx", "cut refusal"])
@pytest.mark.parametrize("pipelining", [False, True])
def test_after_the_dot_no_clear_answer_is_unknown(reply, pipelining):
    assert submit(ScriptedServer("END", reply, pipelining).port).outcome == "unknown"


@pytest.mark.parametrize("reply", REFUSALS.values())
def test_after_the_dot_a_refusal_is_not_sent(reply):
    result = submit(ScriptedServer("END", reply).port)
    assert (result.outcome, result.code) == ("not_sent", int(reply[:3]))


@pytest.mark.parametrize(
    ("reply", "queue_id"),
    [
        (b"250 2.0.0 Ok: queued as 4XyZ12\r\n", "4XyZ12"),
        (b"250 OK id=1rAbCd-0000000abcD-3xYz\r\n", "1rAbCd-0000000abcD-3xYz"),
        (b"250 2.0.0 OK  1799000000 a1-20020.7 - gsmtp\r\n", "a1-20020.7"),
        (b"250 Ok 0100018c-aa-000000\r\n", "0100018c-aa-000000"),
        (b"251 will forward\r\n", None),
        (b"250\r\n", None),
        (b"250-first\r\n250 queued as ann@example.com\r\n", None),
        (b"250 ok\r\n421 and goodbye\r\n", None),
    ],
)
def test_any_2xx_after_the_dot_is_accepted(reply, queue_id):
    result = submit(ScriptedServer("END", reply).port)
    assert (result.outcome, result.correlation) == ("accepted", queue_id)


@EVERY_FAILURE
def test_a_failing_quit_changes_nothing(reply):
    server = ScriptedServer("QUIT", reply)
    assert submit(server.port).outcome == "accepted"
    assert server.heard[-1] == "QUIT"


@pytest.mark.parametrize(
    ("phase", "text", "reason"),
    [
        ("RCPT", "550 5.1.1 <a@b.c>: User unknown in relay recipient table", "recipient"),
        ("RCPT", "550 <relay@b.c> no such user", "recipient"),
        ("RCPT", "552 5.2.2 Mailbox full", "mailbox_full"),
        ("RCPT", "452 4.2.2 Over quota", "busy"),
        ("RCPT", "550 relay not permitted", "policy"),
        ("RCPT", "454 4.7.1 Relay access denied", "policy"),
        ("RCPT", "553 5.1.8 Sender address rejected", "policy"),
        ("RCPT", "550 5.4.1 Recipient address rejected: Access denied", "recipient"),
        ("RCPT", "530 Must log in", "barred"),
        ("END", "550 5.4.5 Daily user sending limit exceeded", "quota"),
        ("END", "554 Message rejected: address is not verified", "rejected"),
        ("END", "552 5.2.2 Mailbox quota exceeded", "rejected"),
        ("MAIL", "550 5.7.30 Basic authentication is not supported", "passwords_off"),
        ("MAIL", "530 5.7.0 Authentication required", "login"),
        ("MAIL", "550 no", "sender"),
    ],
)
def test_what_one_reply_says(phase, text, reason):
    assert refusal(phase, Reply(int(text[:3]), text)) == reason


@pytest.mark.parametrize("mechanism", ["PLAIN", "LOGIN"])
@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_verified_tls_and_login(cleanup, certified, security, mechanism):
    server = cleanup(MailServer(**{security: certified()}, login=("ü", "pä$$#"), mechanism=mechanism))
    assert submit(server.port, smtp_security=security, smtp_user="ü", smtp_password="pä$$#").outcome == "accepted"
    assert (server.logins, len(server.mails)) == (1, 1)


@pytest.mark.parametrize("security", ["tls", "starttls"])
@pytest.mark.parametrize("flaw", ["other name", "unknown issuer"])
def test_a_bad_certificate_gets_neither_password_nor_mail(cleanup, certified, security, flaw):
    context = certified("other.example.com") if flaw == "other name" else certified(issuer=trustme.CA())
    server = cleanup(MailServer(**{security: context}))
    with pytest.raises(Unavailable) as failure:
        submit(server.port, smtp_security=security, smtp_user="u", smtp_password="p")
    assert (failure.value.reason, server.logins, server.mails) == ("certificate", 0, [])


def test_there_is_no_fallback_to_plaintext(server):
    for security, reason in [("starttls", "no_starttls"), ("tls", "tls")]:
        with pytest.raises(Unavailable) as failure:
            submit(server.port, smtp_security=security, smtp_user="u", smtp_password="p")
        assert (failure.value.reason, server.logins, server.mails) == (reason, 0, [])


@pytest.mark.parametrize(
    ("phase", "reply", "reason"),
    [
        ("AUTH", b"454 4.7.0 Temporary authentication failure\r\n", "login_busy"),
        ("AUTH", b"535 5.7.8 No\r\n", "login"),
        ("AUTH", b"535 5.7.139 Authentication unsuccessful, basic authentication is disabled\r\n", "passwords_off"),
        ("AUTH", b"535 5.7.139 Authentication unsuccessful, the user credentials were incorrect\r\n", "login"),
        ("EHLO", b"250-hello\r\n250 AUTH XOAUTH2 GSSAPI\r\n", "no_mechanism"),
        ("EHLO", b"250 hello\r\n", "no_mechanism"),
    ],
)
def test_only_a_refused_password_is_called_wrong(phase, reply, reason):
    with pytest.raises(Unavailable) as failure:
        submit(ScriptedServer(phase, reply).port, smtp_user="u", smtp_password="p")
    assert failure.value.reason == reason


@pytest.mark.parametrize("words", ["Bäckerei Müller & Söhne " * 9, "小さな店" * 40, "x" * 1200, "a =?utf-8?q?b?= c"])
def test_long_names_subjects_and_lines_keep_to_the_rfcs(words):
    words = words.strip()
    raw = serialise(MAIL._replace(sender_name=words, subject=words, text=words * 10, html=words * 10))
    assert raw.isascii() and max(map(len, raw.split(b"\r\n"))) <= 998
    assert max(len(line) for line in raw.partition(b"\r\n\r\n")[0].split(b"\r\n") if b"=?" in line) <= 76
    message = email.message_from_bytes(raw, policy=email.policy.default)
    assert message["Subject"] == words and message.get_body(["plain"]).get_content() == words * 10
    sender = email.message_from_bytes(raw)["From"]
    assert str(make_header(decode_header(sender))).split() == f"{words} <shop@example.com>".split()
    assert message["X-PM-KeepID"] == "true"


def test_a_closed_port_is_no_attempt():
    with pytest.raises(Unavailable) as failure:
        submit(free_port())
    assert failure.value.reason == "refused"


def test_a_wrong_password_costs_one_login_and_no_attempt(make_shop, cleanup):
    server = cleanup(MailServer(login=("u", "right")))
    shop = make_shop(server=server, smtp_user="u", smtp_password="wröng-secret")
    for number in range(20):
        shop.ask(f"c{number}@example.com")
    output = shop.cli("send").stderr
    assert "reason=login" in output
    assert "secret" not in output
    assert (server.logins, shop.outcomes, shop.alerts) == (1, [], ["transport_failing"])
