"""Reading an SMTP reply, and what one reply alone proves. sending/blame.py weighs it against the others."""

import re
from typing import NamedTuple

from shopdoor.transports.contract import Reason, Result

_REPLY = re.compile(rb"(?:([2-5]\d\d)-[^\n]*\n)*([2-5]\d\d)(?: [^\n]*|\r?)\n")
_UNFINISHED = re.compile(rb"(?:[2-5]\d\d-[^\n]*\n)*[^\n]*")
_LONGEST_REPLY = 16384
# Postfix and SendGrid, Exim, Gmail, SES
_QUEUE_ID = re.compile(r"(?:queued as |\bid=|\bOK +\d{9,} |^250 Ok (?=\S*\d))([\w.-]{3,80})(?:\s|$)", re.A | re.I)
# RFC 3463 and RFC 7505: no such mailbox, no such domain, bad syntax, moved, and a domain that takes no mail.
_BAD_ADDRESS = {"1.1", "1.2", "1.3", "1.6", "1.10"}
_BAD_SENDER = {"1.7", "1.8"}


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


def refusal(phase: str, reply: Reply, sender: str | None = None, *, used: bool = False) -> Result:
    """The phase and the status code decide. Servers word things freely, so an unknown wording keeps the mail.

    `used` says that the connection has carried other mail.
    """
    words = re.sub(r"\S*@\S*", "", reply.text).lower()
    status = found[1] if (found := re.match(r"\d{3}[ -][45]\.(\d+\.\d+)\b", words)) else ""
    names_shop = bool(re.search(r"sender|sending|outgoing", words) or (sender and sender.lower() in reply.text.lower()))
    if reply.code >= 500:
        if phase == "MAIL":
            return Result("not_sent", Reason.LOGIN if reply.code == 530 else Reason.SENDER, reply.code)
        proven = _is_about_mailbox(phase, status, words) and not names_shop
        return Result("not_sent", Reason.RECIPIENT if proven else Reason.POLICY, reply.code)
    if status in _BAD_SENDER:
        return Result("not_sent", Reason.POLICY, reply.code)
    names_mailbox = phase == "RCPT" and (status[:2] in ("1.", "2.") or "mailbox" in words)
    if reply.code != 421 and (names_mailbox or re.search(r"gr[ae]y.?list", words)):
        return Result("not_sent", Reason.BUSY, reply.code, about_recipient=True)
    if re.search(r"relay\w* (access )?denied|\bauth|daily", words):
        return Result("not_sent", Reason.POLICY, reply.code)
    if used:
        return Result("not_sent", Reason.RECONNECT, reply.code)
    # At MAIL no recipient has been named yet, and 421 is about the connection.
    if phase == "MAIL" or reply.code == 421 or re.search(r"throttl|\brate|too many|concurren|slow|limit", words):
        return Result("not_sent", Reason.RATE, reply.code)
    return Result("not_sent", Reason.BUSY, reply.code, about_recipient=phase == "RCPT")


def _is_about_mailbox(phase: str, status: str, words: str) -> bool:
    """After the message, a full or disabled mailbox may be the shop's own, as on Microsoft 365."""
    if status in _BAD_ADDRESS:
        return True
    full_or_disabled = status in ("2.1", "2.2") and "mailbox" in words
    unknown_user = not status and bool(re.search(r"no such user|user unknown|unknown user|unrouteable address", words))
    return phase == "RCPT" and (full_or_disabled or unknown_user)
