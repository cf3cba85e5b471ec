"""Keeping text as text in a spreadsheet, in a way that can be undone."""

import re


def defuse(cell: object) -> str:
    text = "" if cell is None else str(cell)
    return f"'{text}" if re.match(r"'+\d|'*\s*[-=+@]|'*[\t\r]", text) else text


def undefuse(text: str) -> str:
    """Also drops the apostrophe that Shopify puts before a long number."""
    return text[1:] if re.match(r"'(\d|'+\d|'*\s*[-=+@]|'*[\t\r])", text) else text
