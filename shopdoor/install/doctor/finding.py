from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "PROBLEM"]
    text: str


def ok(text: str) -> Finding:
    return Finding("ok", text)


def note(text: str) -> Finding:
    """Worth knowing, or could not be checked. It does not fail the command."""
    return Finding("note", text)


def problem(text: str) -> Finding:
    return Finding("PROBLEM", text)
