"""Keeping text as text in a spreadsheet, in a way that can be undone."""

import re

_RISKY = re.compile(r"'+\d|'*\s*[-=+@]|'*[\t\r]")


def escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _RISKY.match(cell) else cell


def unescape_cell(text: str) -> str:
    """Also drops the apostrophe that Shopify puts before a long number."""
    return text[1:] if text.startswith("'") and (text[1:2].isdecimal() or _RISKY.match(text, 1)) else text
