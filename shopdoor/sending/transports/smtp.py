"""SMTP, phase by phase. Until the final dot is written a failure proves "not sent"; after it, only a refusal does.

smtplib is not used: it raises the same error in every phase, turns a garbled reply into a refusal, has no
total deadline, and puts a non-ASCII password into an exception.
"""

import base64
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import format_datetime, formataddr
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from shopdoor.reasons import Reason
from shopdoor.sending.contract import Answer, Mail, Progress, Question, Result, Session, Transport, Unavailable
from shopdoor.sending.transports.common import postfix_log
from shopdoor.sending.transports.common.deadline_socket import DeadlineSocket, why_unanswered
from shopdoor.settings import Settings

_REPLY = re.compile(rb"(?:([2-5]\d\d)-[^\n]*\n)*([2-5]\d\d)(?: [^\n]*|\r?)\n")
_UNFINISHED = re.compile(rb"(?:[2-5]\d\d-[^\n]*\n)*[^\n]*")
_LONGEST_REPLY = 16384
# Postfix and SendGrid, Exim, Gmail, SES
_QUEUE_ID = re.compile(r"(?:queued as |\bid=|\bOK +\d{9,} |^250 Ok (?=\S*\d))([\w.-]{3,80})(?:\s|$)", re.A | re.I)
_CRLF = compat32.clone(linesep="\r\n")


class Reply(NamedTuple):
    code: int
    text: str


class Refused(Exception):
    def __init__(self, phase: str, reply: Reply) -> None:
        self.result = Result("not_sent", blame(phase, reply), reply.code)


def blame(phase: str, reply: Reply) -> Reason:
    """Whose fault is a refusal? In doubt the shop's, since that keeps the mail."""
    words = re.sub(r"\S*@\S*", "", reply.text).lower()
    status = re.match(r"\d{3}[ -][45]\.(\d+\.\d+)\b", words)
    detail = status[1] if status else ""
    # Some servers refuse the shop under a mailbox's status code, and only their words tell.
    surely_shop = detail in ("1.7", "1.8") or bool(re.search(r"sender (address )?reject|send ?as|daily limit", words))
    about_mailbox = detail.startswith(("1.", "2.")) and not surely_shop
    hints_at_shop = re.search(r"relay|rcpthosts|sender|\bauth|sending (limit|quota)|daily", words)
    about_shop = surely_shop or (bool(hints_at_shop) and not about_mailbox)
    if reply.code < 500:
        return Reason.POLICY if reply.code >= 400 and about_shop else Reason.BUSY
    if phase == "MAIL":
        return Reason.LOGIN if reply.code == 530 else Reason.SENDER
    if about_mailbox or (phase == "RCPT" and not detail and not about_shop and reply.code in (501, 550, 551, 552, 553)):
        return Reason.RECIPIENT
    return Reason.POLICY


def serialise(mail: Mail) -> bytes:
    message = MIMEMultipart("alternative", boundary=f"={mail.key}")
    message["From"] = formataddr((mail.sender_name, mail.sender))
    message["To"] = mail.recipient
    if mail.reply_to:
        message["Reply-To"] = mail.reply_to
    message["Subject"] = mail.subject
    message["Date"] = format_datetime(mail.date)
    message["Message-ID"] = mail.message_id
    message["Auto-Submitted"] = "auto-generated"
    message.attach(MIMEText(mail.text))
    message.attach(MIMEText(mail.html, "html", "utf-8"))
    return message.as_bytes(policy=_CRLF)


class SmtpSession(Session):
    def __init__(self, sock: DeadlineSocket, settings: Settings, timeout: float) -> None:
        self._socket, self._settings, self._timeout = sock, settings, timeout
        self._in_step = True  # each reply so far has answered the command before it
        self._needs_reset = False

    def _read_reply(self) -> Reply:
        received = b""
        while not (reply := _REPLY.match(received)):
            if len(received) > _LONGEST_REPLY or not _UNFINISHED.fullmatch(received):
                raise ValueError("not an SMTP reply")
            if not (more := self._socket.receive()):
                raise ConnectionError
            received += more
        if reply[1] not in (None, reply[2]):
            raise ValueError("a reply with two codes")
        if reply.end() < len(received) or reply[2] == b"421":
            self._in_step = False
        return Reply(int(reply[2]), reply[0].decode("ascii", "replace"))

    def _command(self, line: str, expected: range = range(200, 300)) -> Reply:
        if not self._in_step:
            raise ValueError("the server spoke out of turn")
        self._socket.allow(self._timeout)
        self._socket.send(line.encode() + b"\r\n")
        reply = self._read_reply()
        if reply.code not in expected:
            raise Refused(line[:4], reply)
        return reply

    @contextlib.contextmanager
    def _step(self, failure: Reason) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise Unavailable(Reason.SILENT) from None
        except (OSError, ValueError, Refused):
            raise Unavailable(failure) from None

    def open(self, passed: Progress) -> None:
        security = self._settings.smtp_security
        name = urlsplit(self._settings.base_url).hostname or ""
        hello = "EHLO " + (name if re.fullmatch(r"[\w.-]*[a-z][\w.-]*", name) else "localhost")
        if security == "tls":
            self._socket.start_tls()
        with self._step(Reason.GREETING):
            if self._read_reply().code != 220:
                raise Unavailable(Reason.GREETING)
            offers = self._command(hello).text
        passed("The server answers in SMTP")
        if security == "starttls":
            with self._step(Reason.NO_STARTTLS):
                self._command("STARTTLS", range(220, 221))
            self._socket.start_tls()
            with self._step(Reason.GREETING):
                offers = self._command(hello).text
        if security != "none":
            passed("The connection is encrypted, and the certificate is good")
        if self._settings.smtp_user:
            with self._step(Reason.LOGIN):
                self._log_in(offers)
            passed("The server accepts the login")

    def _log_in(self, offers: str) -> None:
        def encoded(text: str) -> str:
            return base64.b64encode(text.encode()).decode()

        user, password = self._settings.smtp_user, self._settings.smtp_password
        if re.search(r"^250.AUTH\b.*\bPLAIN\b", offers, re.M | re.I):
            self._command("AUTH PLAIN " + encoded(f"\0{user}\0{password}"))
        else:
            self._command("AUTH LOGIN", range(334, 335))
            self._command(encoded(user), range(334, 335))
            self._command(encoded(password))

    def _envelope(self, sender: str, recipient: str) -> None:
        if self._needs_reset:
            self._command("RSET")
        self._needs_reset = True
        self._command(f"MAIL FROM:<{sender}>")
        self._command(f"RCPT TO:<{recipient}>")

    def submit(self, mail: Mail, attempt_id: int, may_finish: Callable[[], bool]) -> Result:
        try:
            self._envelope(mail.sender, mail.recipient)
            self._command("DATA", range(354, 355))
            self._socket.send((b"\n" + serialise(mail)).replace(b"\n.", b"\n..")[1:])
            if not self.is_open():
                raise ConnectionError
        except Refused as refusal:
            self._in_step &= (refusal.result.code or 0) >= 400
            return refusal.result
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
        if reply.code < 300:
            self._needs_reset = False
            queue_id = _QUEUE_ID.search(reply.text)
            return Result("accepted", None, reply.code, queue_id[1] if queue_id else None)
        if reply.code < 400:
            return self._broken(Result("unknown", Reason.GARBLED))
        return Refused("END", reply).result

    def _broken(self, result: Result) -> Result:
        self._in_step = False
        return result

    def check(self, passed: Progress) -> None:
        with self._step(Reason.CUT):
            try:  # some servers judge the sender only once they have a recipient
                self._envelope(self._settings.mail_from, self._settings.mail_from)
            except Refused as refusal:
                if refusal.result.reason is not Reason.RECIPIENT:
                    raise Unavailable(refusal.result.reason or Reason.SENDER) from None
        passed("The server accepts MAIL_FROM as a sender")

    def is_open(self) -> bool:
        self._in_step = self._in_step and self._socket.is_quiet()
        return self._in_step

    def close(self) -> None:
        self._timeout = 1
        with contextlib.suppress(OSError, ValueError, Refused):
            self._command("QUIT")
        self._socket.close()


class Smtp(Transport):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.lookup_batch = 1000 if settings.postfix_log else 0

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


TRANSPORT = Smtp
