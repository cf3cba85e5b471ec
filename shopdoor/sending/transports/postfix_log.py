"""Evidence from a local Postfix's log.

A `message-id=` line only ties a mail to a queue id: it is written before the queue file is committed.
The proof is a later line for that queue id, from the queue manager or a delivery agent.
"""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from shopdoor.clock import MINUTE, SECOND
from shopdoor.sending.transports.contract import Answer, Question, Reason, Unavailable

# Anchored at the start of the line, since remote servers and senders get their own text into the log.
_LINE = re.compile(
    rb"^(\d{4}-\S+|\w{3} +\d+ [\d:.]+) \S+ postfix[\w./-]*/(\w+)\[\d+\]: ([0-9A-Za-z]+): ([^\n]*)$", re.M
)
_STAMP = re.compile(rb"\n(\d{4}-\S+|\w{3} +\d+ [\d:.]+) ")
_KEY = re.compile(rb"message-id=<([0-9a-f]+)@")
_CHUNK = 1 << 20
_SECONDS_TO_SEARCH = 10


@dataclass
class Entry:
    """One message's passage through Postfix."""

    key: str
    queue_id: str
    stamp: bytes
    verdict: Literal["taken", "cancelled"] | None = None


def look_up(log: Path, questions: Sequence[Question]) -> Iterator[Answer]:
    """Read the end of the log, and further back only while the attempts may be there."""
    give_up = time.monotonic() + _SECONDS_TO_SEARCH
    rotated = log.with_name(log.name + ".1")
    files = [rotated, log] if rotated.is_file() else [log]
    window = 4 * _CHUNK
    try:
        if not log.is_file():
            raise FileNotFoundError
        log.open("rb").close()
        while questions:
            entries = _scan(_last_bytes(files, window, give_up), {question.key for question in questions})
            answers = [_answer(question, entries.get(question.key, [])) for question in questions]
            yield from (answer for answer in answers if answer.evidence)
            questions = [question for question, answer in zip(questions, answers, strict=True) if not answer.evidence]
            if time.monotonic() > give_up or not _may_lie_before(files, window, questions):
                break
            window *= 16
    except OSError:
        raise Unavailable(Reason.LOG) from None


def _last_bytes(files: Sequence[Path], window: int, give_up: float) -> Iterator[bytes]:
    """The files' last `window` bytes, oldest first, in chunks of whole lines."""
    sizes = [file.stat().st_size for file in files]
    skip = sum(sizes) - window
    for file, size in zip(files, sizes, strict=True):
        if skip < size:
            with file.open("rb") as stream:
                if skip > 0:
                    stream.seek(skip)
                    stream.readline(_CHUNK)
                while time.monotonic() < give_up and (chunk := stream.read(_CHUNK)):
                    yield chunk + stream.readline(_CHUNK)
        skip -= size


def _may_lie_before(files: Sequence[Path], window: int, questions: Sequence[Question]) -> bool:
    if not questions or window >= sum(file.stat().st_size for file in files):
        return False
    began = min(question.started_at for question in questions)
    first = _STAMP.search(next(_last_bytes(files, window, float("inf")), b""))
    return first is None or not _logged_between(first[1], 0, began - MINUTE)


def _scan(chunks: Iterator[bytes], keys: set[str]) -> dict[str, list[Entry]]:
    entries: dict[str, list[Entry]] = {}
    undecided: dict[bytes, Entry] = {}
    for chunk in chunks:
        followed = len(undecided) > 20 or any(queue_id in chunk for queue_id in undecided)
        if not followed and keys.isdisjoint(key.decode() for key in _KEY.findall(chunk)):
            continue
        for stamp, daemon, queue_id, text in _LINE.findall(chunk):
            if text.startswith((b"message-id=", b"client=", b"uid=")):
                undecided.pop(queue_id, None)  # short queue ids are reused
                named = _KEY.match(text) if daemon == b"cleanup" else None
                if named and (key := named[1].decode()) in keys:
                    undecided[queue_id] = Entry(key, queue_id.decode(), stamp)
                    entries.setdefault(key, []).append(undecided[queue_id])
            elif queue_id in undecided and (verdict := _verdict(daemon, text)):
                undecided.pop(queue_id).verdict = verdict
    return entries


def _verdict(daemon: bytes, text: bytes) -> Literal["taken", "cancelled"] | None:
    if daemon == b"cleanup":
        if text.startswith(b"removed (canceled)"):
            return "cancelled"
        return "taken" if text.startswith(b"removed (discarded)") else None
    queued = daemon == b"qmgr" and text.startswith(b"from=<") and text.rstrip().endswith(b"(queue active)")
    return "taken" if queued or (text.startswith(b"to=<") and b", status=" in text) else None


def _answer(question: Question, entries: list[Entry]) -> Answer:
    for entry in reversed(entries):
        if entry.verdict == "taken":
            return Answer(question.attempt_id, "found", entry.queue_id)
    # A mail's attempts share its Message-ID, so only the time ties a cancellation to this one.
    start, end = question.started_at - SECOND, question.ended_at + SECOND
    own = [entry for entry in entries if _logged_between(entry.stamp, start, end)]
    absent = bool(own) and entries[-1] in own and all(entry.verdict == "cancelled" for entry in own)
    return Answer(question.attempt_id, "absent" if absent else None)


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
