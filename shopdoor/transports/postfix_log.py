"""Evidence from a local Postfix's log.

A `message-id=` line only ties a mail to a queue id: it is written before the queue file is committed.
The proof is a later line for that queue id, from the queue manager or a delivery agent.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from shopdoor.clock import SECOND
from shopdoor.transports.contract import Answer, DeliveryReport, Question, Reason, Unavailable

# Anchored at the start of the line, since remote servers and senders get their own text into the log.
_LINE = re.compile(
    rb"^(\d{4}-\S+|\w{3} +\d+ [\d:.]+) \S+ postfix[\w./-]*/(\w+)\[\d+\]: ([0-9A-Za-z]+): ([^\n]*)$", re.M
)
_KEY = re.compile(rb"message-id=<([0-9a-f]+)@")
# It stops short of the remote server's words, which follow in brackets.
_STATUS = re.compile(rb"to=<[^>]*>, [^(]*\bdsn=([245]\.\d{1,3}\.\d{1,3}), status=(sent|deferred|bounced)\b")
_TO_FILTER = re.compile(rb"to=<[^>]*>, [^(]*\brelay=([^,\[]*,|[^,]*\[(127\.|::1\]))[^(]*status=sent")
# No such mailbox or domain, bad syntax, moved, a domain that takes no mail, disabled; Microsoft's and Postfix's own.
NO_SUCH_ADDRESS = {"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10", "5.2.1", "5.4.1", "5.4.4"}
_CHUNK = 1 << 20
_SEARCHED = 64 << 20  # the lines of about 100,000 mails


@dataclass
class Entry:
    """One message's passage through Postfix."""

    key: str
    queue_id: str
    stamp: bytes
    verdict: Literal["taken", "cancelled"] | None = None
    delivery: DeliveryReport | None = None
    requeued: "Entry | None" = None  # by a content filter, under a second id

    @property
    def fate(self) -> DeliveryReport | None:
        return self.requeued.fate if self.requeued else self.delivery


def look_up(log: Path, questions: Sequence[Question]) -> Iterator[Answer]:
    entries = _entries(log, questions)
    return (answer for each in questions if (answer := _answer(each, entries.get(each.key, []))))


def delivery_reports(log: Path, questions: Sequence[Question]) -> Iterator[DeliveryReport]:
    """The attempts of one mail share a Message-ID, so the queue id tells them apart."""
    entries = _entries(log, questions)
    for question in questions:
        for entry in entries.get(question.key, []):
            if entry.fate and question.correlation in (entry.queue_id, None):
                yield entry.fate._replace(attempt_id=question.attempt_id)


def _entries(log: Path, questions: Sequence[Question]) -> dict[str, list[Entry]]:
    try:
        return _scan(_end_of(log, _SEARCHED if questions else 0), {question.key for question in questions})
    except OSError:
        raise Unavailable(Reason.LOG) from None


def _end_of(log: Path, size: int) -> Iterator[bytes]:
    """The last `size` bytes of the rotated log and the log, in chunks of whole lines."""
    if not log.is_file():
        raise FileNotFoundError
    files = [file for file in (log.with_name(log.name + ".1"), log) if file.is_file()]
    skip = sum(file.stat().st_size for file in files) - size
    for file in files:
        with file.open("rb") as stream:
            if skip > 0:
                stream.seek(skip)
                stream.readline(_CHUNK)
            while chunk := stream.read(_CHUNK):
                yield chunk + stream.readline(_CHUNK)
        skip -= file.stat().st_size


def _scan(chunks: Iterator[bytes], keys: set[str]) -> dict[str, list[Entry]]:
    entries: dict[str, list[Entry]] = {}
    in_queue: dict[bytes, Entry] = {}
    for chunk in chunks:
        if not in_queue and keys.isdisjoint(key.decode() for key in _KEY.findall(chunk)):
            continue
        for stamp, daemon, queue_id, text in _LINE.findall(chunk):
            if text.startswith((b"message-id=", b"client=", b"uid=")) or text == b"removed":
                in_queue.pop(queue_id, None)  # short queue ids are reused
                named = _KEY.match(text) if daemon == b"cleanup" else None
                if named and (key := named[1].decode()) in keys:
                    in_queue[queue_id] = Entry(key, queue_id.decode(), stamp)
                    entries.setdefault(key, []).append(in_queue[queue_id])
            elif entry := in_queue.get(queue_id):
                entry.verdict = entry.verdict or _verdict(daemon, text)
                entry.delivery = _delivery(text, entry.delivery)
                if _TO_FILTER.match(text) and entries[entry.key][-1] is not entry:
                    entry.requeued = entries[entry.key][-1]
    return entries


def _delivery(text: bytes, earlier: DeliveryReport | None) -> DeliveryReport | None:
    if re.match(rb"from=<[^>]*>, status=(force-)?expired", text):  # Postfix has given up on deferred mail
        return (earlier or DeliveryReport(0, "bounced", "unreachable"))._replace(status="bounced")
    if not (found := _STATUS.match(text)):
        return earlier
    code, status = found[1].decode(), found[2]
    if status == b"sent":
        return DeliveryReport(0, "passed_on", None, code)
    report = DeliveryReport(0, "deferred" if status == b"deferred" else "bounced", "other", code)
    subject = code.split(".")[1]  # RFC 3463
    if code[1:] == ".2.2":
        return report._replace(category="mailbox_full")
    if code in NO_SUCH_ADDRESS or code in ("4.1.1", "4.1.2"):
        return report._replace(category="address")
    return report._replace(category="unreachable" if subject == "4" else "blocked" if subject == "7" else "other")


def _verdict(daemon: bytes, text: bytes) -> Literal["taken", "cancelled"] | None:
    if daemon == b"cleanup":
        if text.startswith(b"removed (canceled)"):
            return "cancelled"
        return "taken" if text.startswith(b"removed (discarded)") else None
    queued = daemon == b"qmgr" and text.startswith(b"from=<") and text.rstrip().endswith(b"(queue active)")
    return "taken" if queued or (text.startswith(b"to=<") and b", status=" in text) else None


def _answer(question: Question, entries: list[Entry]) -> Answer | None:
    for entry in reversed(entries):
        if entry.verdict == "taken":
            return Answer(question.attempt_id, "found", entry.queue_id)
    # A mail's attempts share its Message-ID, so only the time ties a cancellation to this one.
    start, end = question.started_at - SECOND, question.ended_at + SECOND
    own = [entry for entry in entries if _logged_between(entry.stamp, start, end)]
    absent = bool(own) and entries[-1] in own and all(entry.verdict == "cancelled" for entry in own)
    return Answer(question.attempt_id, "absent") if absent else None


def _logged_between(stamp: bytes, start: int, end: int) -> bool:
    """A classic stamp has no year or zone; it is read as this machine's time."""
    text = stamp.decode()
    try:
        if text[0].isdigit():
            logged = datetime.fromisoformat(text)
        else:
            year = datetime.fromtimestamp(end / SECOND).year
            logged = datetime.strptime(f"{year} {text.partition('.')[0]}", "%Y %b %d %H:%M:%S")
    except ValueError:
        return False
    return start <= logged.timestamp() * SECOND <= end
