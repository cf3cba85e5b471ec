"""SMTP, phase by phase. Until the final dot is written a failure proves "not sent"; after it, only a refusal does.

smtplib is not used: it raises the same error in every phase, turns a garbled reply into a refusal, has no
total deadline, does not pipeline, and puts a non-ASCII password into an exception.
"""

import base64
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from shopdoor.settings import Settings
from shopdoor.transports import postfix_log
from shopdoor.transports.contract import (
    Answer,
    DeliveryReport,
    Mail,
    Question,
    Reason,
    Result,
    Session,
    Transport,
    Unavailable,
)
from shopdoor.transports.deadline_socket import DeadlineSocket, why_unanswered
from shopdoor.transports.mime import serialise
from shopdoor.transports.postfix_log import NO_SUCH_ADDRESS

_REPLACE_MESSAGE_ID = (".amazonaws.com", ".brevo.com", ".sendinblue.com", ".resend.com", ".sendgrid.net")
_REPLY = re.compile(rb"(?:([2-5]\d\d)-[^\n]*\n)*([2-5]\d\d)(?: [^\n]*|\r?)\n")
_UNFINISHED = re.compile(rb"(?:[2-5]\d\d-[^\n]*\n)*[^\n]*")
_LONGEST_REPLY = 16384
# Postfix and SendGrid, Exim, Gmail, SES
_QUEUE_ID = re.compile(r"(?:queued as |\bid=|\bOK +\d{9,} |^250 Ok (?=\S*\d))([\w.-]{3,80})(?:\s|$)", re.A | re.I)


class Reply(NamedTuple):
    code: int
    text: str  # all its lines as they came, a character for each byte


def parse_reply(received: bytes) -> Reply | None:
    """The first reply, or None while it is unfinished. Raises ValueError."""
    if reply := _REPLY.match(received):
        if reply[1] not in (None, reply[2]):
            raise ValueError("a reply with two codes")
        return Reply(int(reply[2]), reply[0].decode("latin-1"))
    if len(received) > _LONGEST_REPLY or not _UNFINISHED.fullmatch(received):
        raise ValueError("not an SMTP reply")
    return None


def acceptance(reply: Reply) -> Result:
    queue_id = _QUEUE_ID.search(reply.text)
    return Result("accepted", None, reply.code, queue_id[1] if queue_id else None)


def refusal(phase: str, reply: Reply) -> Reason:
    """What one reply says. Servers word things freely, so no wording but a known one ends a mail."""
    words = re.sub(r"\S*@\S*", "", reply.text).lower()
    status = found[1] if (found := re.match(r"\d{3}[ -]([45]\.\d+\.\d+)\b", words)) else ""
    if status in ("5.7.30", "5.7.139") and "incorrect" not in words:
        return Reason.PASSWORDS_OFF
    if phase == "AUTH":
        return Reason.LOGIN_BUSY if reply.code < 500 else Reason.NO_MECHANISM if reply.code == 504 else Reason.LOGIN
    if phase == "RCPT":
        if re.search(r"to relay|relay\w* (access )?(denied|not)|\bauth|sender|sending|outgoing|rcpthosts", words):
            return Reason.POLICY if reply.code >= 500 or "relay" in words else Reason.BUSY
        if reply.code < 500:
            return Reason.BUSY
        unknown_user = not status and re.search(r"no such user|user unknown|unknown user|unrouteable address", words)
        if status in NO_SUCH_ADDRESS or unknown_user:
            return Reason.RECIPIENT
        return Reason.MAILBOX_FULL if status == "5.2.2" else Reason.DECLINED
    if status == "5.4.5" or re.search(r"daily|submission\.exception\S*quota", words):
        return Reason.QUOTA
    if reply.code < 500:
        return Reason.RATE
    return Reason.REJECTED if phase != "MAIL" else Reason.LOGIN if reply.code == 530 else Reason.SENDER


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

    def open(self) -> None:
        security = self._settings.smtp_security
        name = urlsplit(self._settings.base_url).hostname or ""
        hello = "EHLO " + (name if re.fullmatch(r"[\w.-]*[a-z][\w.-]*", name) else "localhost")
        if security == "tls":
            self._socket.start_tls()
        with self._failing_as(Reason.GREETING):
            if (greeting := self._read_reply()).code != 220:
                raise Unavailable(Reason.RATE if "too many" in greeting.text.lower() else Reason.GREETING)
            offers = self._command(hello).text.upper()
        if security == "starttls":
            with self._failing_as(Reason.NO_STARTTLS):
                self._command("STARTTLS", 220)
            self._socket.start_tls()
            with self._failing_as(Reason.GREETING):
                offers = self._command(hello).text.upper()
        self._pipelining = bool(re.search(r"^250.PIPELINING\s", offers, re.M))
        if self._settings.smtp_user:
            with self._failing_as(Reason.LOGIN_BUSY):
                self._log_in(" ".join(re.findall(r"^250.AUTH[ =](.*)", offers, re.M)).split())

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
            raise Unavailable(refusal("AUTH", refused.reply)) from None

    def _open_envelope(self, recipient: str, *then: str) -> None:
        """Raises Refused for the first command that the server refuses."""
        reset, self._needs_reset = ["RSET"] if self._needs_reset else [], True
        commands = [*reset, f"MAIL FROM:<{self._settings.mail_from}>", f"RCPT TO:<{recipient}>", *then]
        for group in [commands] if self._pipelining else [[command] for command in commands]:
            replies = self._exchange(*group)
            for command, reply in zip(group, replies, strict=True):
                if reply.code // 100 != (3 if command == "DATA" else 2):
                    self._usable = reply.code >= 400 and reply.code != 421 and self._all_refused(replies)
                    raise Refused(command[:4], reply)

    def _all_refused(self, replies: Iterator[Reply]) -> bool:
        """A server may answer DATA with 354 though it refused the recipient. Only hanging up then sends it nothing."""
        try:
            return all(reply.code >= 400 for reply in replies)
        except (OSError, ValueError):
            return False

    def submit(self, mail: Mail, attempt_id: int, may_finish: Callable[[], bool]) -> Result:
        try:
            self._open_envelope(mail.recipient, "DATA")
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
        result = Result("not_sent", refusal(phase, reply), reply.code, at_recipient=phase == "RCPT")
        if result.reason is Reason.RATE:
            return self._broken(result._replace(reason=Reason.RECONNECT) if self._used else result)
        return result

    def _broken(self, result: Result) -> Result:
        self._usable = False
        return result

    def offer(self, recipient: str) -> Result | None:
        try:
            if not self.is_open():
                raise ConnectionError
            self._open_envelope(recipient)
        except Refused as refused:
            return self._refused(refused.phase, refused.reply)
        except (OSError, ValueError):
            return self._broken(Result("not_sent", Reason.CUT))
        return None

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

    def connect(self) -> Session:
        sock = DeadlineSocket(self.settings.smtp_host, self.settings.smtp_port, self.timeout)
        session = SmtpSession(sock, self.settings, self.timeout)
        try:
            session.open()
        except Unavailable:
            sock.close()
            raise
        return session

    def look_up(self, questions: Sequence[Question]) -> Iterator[Answer]:
        return postfix_log.look_up(Path(self.settings.postfix_log), questions)

    def delivery_reports(self, questions: Sequence[Question]) -> Iterator[DeliveryReport]:
        return postfix_log.delivery_reports(Path(self.settings.postfix_log), questions)
