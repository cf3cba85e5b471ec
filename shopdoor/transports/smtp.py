"""SMTP, phase by phase. Until the final dot is written a failure proves "not sent"; after it, only a refusal does.

smtplib is not used: it raises the same error in every phase, turns a garbled reply into a refusal, has no
total deadline, does not pipeline, and puts a non-ASCII password into an exception.
"""

import base64
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from shopdoor.settings import Settings
from shopdoor.transports import postfix_log
from shopdoor.transports.contract import (
    Answer,
    DeliveryReport,
    Mail,
    Progress,
    Question,
    Reason,
    Result,
    Session,
    Transport,
    Unavailable,
)
from shopdoor.transports.deadline_socket import DeadlineSocket, why_unanswered
from shopdoor.transports.mime import serialise
from shopdoor.transports.smtp_replies import Reply, acceptance, parse_reply, refusal

_REPLACE_MESSAGE_ID = (".amazonaws.com", ".brevo.com", ".sendinblue.com", ".resend.com", ".sendgrid.net")


class Refused(Exception):
    def __init__(self, phase: str, reply: Reply) -> None:
        self.phase, self.reply = phase, reply


class SmtpSession(Session):
    def __init__(self, sock: DeadlineSocket, settings: Settings, timeout: float) -> None:
        self._socket, self._settings, self._timeout = sock, settings, timeout
        self._unread = b""
        self._usable = True  # each reply so far has answered its command, and none asks for a new connection
        self._pipelining = self._needs_reset = self._used = False

    def _read_reply(self) -> Reply:
        while not (reply := parse_reply(self._unread)):
            if not (more := self._socket.receive()):
                raise ConnectionError
            self._unread += more
        self._unread = self._unread[len(reply.text) :]
        return reply

    def _exchange(self, *lines: str) -> Iterator[Reply]:
        """Write the commands at once, and give their replies in order."""
        if self._unread:
            raise ValueError("the server spoke out of turn")
        self._socket.allow(self._timeout)
        self._socket.send("".join(f"{line}\r\n" for line in lines).encode())
        return (self._read_reply() for _ in lines)

    def _command(self, line: str, expected: int = 250) -> Reply:
        [reply] = self._exchange(line)
        if reply.code // 100 != expected // 100:
            raise Refused(line[:4], reply)
        return reply

    @contextlib.contextmanager
    def _failing_as(self, reason: Reason) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise Unavailable(Reason.SILENT) from None
        except (OSError, ValueError, Refused):
            raise Unavailable(reason) from None

    def open(self, passed: Progress) -> None:
        security = self._settings.smtp_security
        name = urlsplit(self._settings.base_url).hostname or ""
        hello = "EHLO " + (name if re.fullmatch(r"[\w.-]*[a-z][\w.-]*", name) else "localhost")
        if security == "tls":
            self._socket.start_tls()
        with self._failing_as(Reason.GREETING):
            if self._read_reply().code != 220:
                raise Unavailable(Reason.GREETING)
            offers = self._command(hello).text.upper()
        passed("The server answers in SMTP")
        if security == "starttls":
            with self._failing_as(Reason.NO_STARTTLS):
                self._command("STARTTLS", 220)
            self._socket.start_tls()
            with self._failing_as(Reason.GREETING):
                offers = self._command(hello).text.upper()
        if security != "none":
            passed("The connection is encrypted, and the certificate is good")
        self._pipelining = bool(re.search(r"^250.PIPELINING\s", offers, re.M))
        if self._settings.smtp_user:
            with self._failing_as(Reason.LOGIN_BUSY):
                self._log_in(" ".join(re.findall(r"^250.AUTH[ =](.*)", offers, re.M)).split())
            passed("The server accepts the login")

    def _log_in(self, mechanisms: list[str]) -> None:
        def encoded(text: str) -> str:
            return base64.b64encode(text.encode()).decode()

        user, password = self._settings.smtp_user, self._settings.smtp_password
        try:
            if "PLAIN" in mechanisms:
                self._command("AUTH PLAIN " + encoded(f"\0{user}\0{password}"))
            elif "LOGIN" in mechanisms:
                self._command("AUTH LOGIN", 334)
                self._command(encoded(user), 334)
                self._command(encoded(password))
            else:
                raise Unavailable(Reason.NO_MECHANISM)
        except Refused as refused:
            code = refused.reply.code
            reason = Reason.LOGIN_BUSY if code < 500 else Reason.NO_MECHANISM if code == 504 else Reason.LOGIN
            raise Unavailable(reason) from None

    def _envelope(self, sender: str, recipient: str) -> list[str]:
        reset, self._needs_reset = ["RSET"] if self._needs_reset else [], True
        return [*reset, f"MAIL FROM:<{sender}>", f"RCPT TO:<{recipient}>"]

    def _begin_message(self, mail: Mail) -> None:
        """Return once the server waits for the message. Raises Refused for the first command that it refuses."""
        commands = [*self._envelope(mail.sender, mail.recipient), "DATA"]
        for group in [commands] if self._pipelining else [[command] for command in commands]:
            replies = self._exchange(*group)
            for command, reply in zip(group, replies, strict=True):
                if reply.code // 100 != (3 if command == "DATA" else 2):
                    self._usable = reply.code >= 400 and self._all_refused(replies)
                    raise Refused(command[:4], reply)

    def _all_refused(self, replies: Iterator[Reply]) -> bool:
        """A server may answer DATA with 354 though it refused the recipient. Only hanging up then sends it nothing."""
        try:
            return all(reply.code >= 400 for reply in replies)
        except (OSError, ValueError):
            return False

    def submit(self, mail: Mail, attempt_id: int, may_finish: Callable[[], bool]) -> Result:
        try:
            self._begin_message(mail)
            self._socket.send((b"\n" + serialise(mail)).replace(b"\n.", b"\n..")[1:])
            if not self.is_open():
                raise ConnectionError
        except Refused as refused:
            return self._refused(refused.phase, refused.reply)
        except (OSError, ValueError):
            return self._broken(Result("not_sent", Reason.CUT))
        if not may_finish():
            return self._broken(Result("not_sent", Reason.LATE))
        return self._finish()

    def _finish(self) -> Result:
        try:
            self._socket.allow(self._settings.ack_timeout)
            self._socket.send(b".\r\n")
            reply = self._read_reply()
        except (OSError, ValueError) as error:
            return self._broken(Result("unknown", why_unanswered(error)))
        if reply.code >= 400:
            return self._refused("END", reply)
        if reply.code >= 300:
            return self._broken(Result("unknown", Reason.GARBLED))
        self._needs_reset, self._used = False, True
        return acceptance(reply)

    def _refused(self, phase: str, reply: Reply) -> Result:
        """A temporary refusal may be about this connection, as when a server takes only so many mails on each."""
        result = refusal(phase, reply, self._settings.mail_from, used=self._used)
        return self._broken(result) if reply.code < 500 and not result.about_recipient else result

    def _broken(self, result: Result) -> Result:
        self._usable = False
        return result

    def check(self, passed: Progress) -> None:
        shop = self._settings.mail_from
        with self._failing_as(Reason.CUT):
            try:
                for command in self._envelope(shop, shop):  # some servers judge the sender only at RCPT
                    self._command(command)
            except Refused as refused:
                # The shop's own address need not be a mailbox, so here a reply that names it proves nothing.
                if (reason := refusal(refused.phase, refused.reply).reason) is not Reason.RECIPIENT:
                    raise Unavailable(reason or Reason.SENDER) from None
        passed("The server accepts MAIL_FROM as a sender")

    def is_open(self) -> bool:
        self._usable = self._usable and not self._unread and self._socket.is_quiet()
        return self._usable

    def close(self) -> None:
        self._timeout = 1
        if self._usable:
            with contextlib.suppress(OSError, ValueError, Refused):
                self._command("QUIT")
        self._socket.close()


class Smtp(Transport):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.lookup_batch = 1000 if settings.postfix_log else 0
        self.reports_delivery = bool(settings.postfix_log)
        self.keeps_message_id = not settings.smtp_host.lower().endswith(_REPLACE_MESSAGE_ID)

    def connect(self, passed: Progress = lambda step: None) -> Session:
        host, port = self.settings.smtp_host, self.settings.smtp_port
        sock = DeadlineSocket(host, port, self.timeout)
        passed(f"Port {port} on {host} is open")
        session = SmtpSession(sock, self.settings, self.timeout)
        try:
            session.open(passed)
        except Unavailable:
            sock.close()
            raise
        return session

    def look_up(self, questions: Sequence[Question]) -> Iterator[Answer]:
        return postfix_log.look_up(Path(self.settings.postfix_log), questions)

    def delivery_reports(self, questions: Sequence[Question]) -> Iterator[DeliveryReport]:
        return postfix_log.delivery_reports(Path(self.settings.postfix_log), questions)


TRANSPORT = Smtp
