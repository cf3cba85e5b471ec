"""Reading a CSV of customers as shops and spreadsheets save it."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import chardet

from shopdoor.errors import Problem

# For each field, groups of column names: the first group that the file has wins.
COLUMNS = {
    "email": [{"email", "useremail", "emailaddress", "customeremail", "mail"}, {"billingemail"}],
    "id": [{"externalid"}, {"id"}, {"customerid", "userid", "entityid", "idcustomer"}],
    "active": [{"active", "isactive", "enabled"}],
    "password": [{"passwordhash", "userpass", "passwd"}, {"password"}],
    "shopdoor_id": [{"shopdoorid"}],
}
HEADER_WITHIN = 100  # lines
LONGEST_LINE = 1 << 20


class Record(NamedTuple):
    line: int
    fields: dict[str, str]
    fault: str = ""


def detect_encoding(path: Path) -> str:
    """Judged on the lines that are not ASCII, which in a long file may all come late."""
    with path.open("rb") as file:
        lines = iter(lambda: file.readline(4096), b"")
        sample = b"".join(islice((line for line in lines if not line.isascii()), 200))
    return chardet.detect(sample)["encoding"] or "utf-8"


def read_records(file: TextIO, named: Mapping[str, str]) -> tuple[dict[str, str], Iterator[Record]]:
    """Each field's column, and the rows. `named` has the columns that the owner has chosen."""
    lines = enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1)
    delimiter, header = _find_header(lines, named)
    positions = _choose_columns(header, named)
    columns = {field: header[at].strip() for field, at in positions.items()}
    return columns, _records(lines, delimiter, len(header), positions)


def _plain(name: str) -> str:
    """`Email *`, `E-mail` and `Active (0/1)` without their decoration."""
    return re.sub(r"\(.*\)|[\W_]", "", name.casefold())


def _find_header(lines: Iterator[tuple[int, str]], named: Mapping[str, str]) -> tuple[str, list[str]]:
    # The separator is the one that brings out the address column. csv.Sniffer goes by counts,
    # and takes PrestaShop's semicolon file for a comma one.
    wanted = {_plain(named["email"])} if "email" in named else set().union(*COLUMNS["email"])
    for _, line in islice(lines, HEADER_WITHIN):
        text = line[: csv.field_size_limit()]
        splits = [(each, next(csv.reader([text], delimiter=each, skipinitialspace=True), [])) for each in ",;\t|"]
        if fitting := [split for split in splits if wanted & set(map(_plain, split[1]))]:
            return max(fitting, key=lambda split: len(split[1]))
    if "email" in named:
        raise Problem(f"The file has no column named {named['email']!r}.")
    raise Problem(
        "Found no address column. Save the file as CSV, with a header row that has 'email' in it. "
        "If your header calls it something else, pass --email-column."
    )


def _choose_columns(header: list[str], named: Mapping[str, str]) -> dict[str, int]:
    positions = {}
    for field, groups in COLUMNS.items():
        candidates = [[at for at, name in enumerate(header) if _plain(name) in group] for group in groups]
        if field in named:
            exact = [at for at, name in enumerate(header) if name.strip() == named[field]]
            candidates = [exact, [at for at, name in enumerate(header) if _plain(name) == _plain(named[field])]]
            if not any(candidates):
                raise Problem(f"The file has no column named {named[field]!r}.")
        found = next(filter(None, candidates), [])
        if len(found) > 1:
            names = " and ".join(repr(header[at]) for at in found)
            option = "" if field == "shopdoor_id" else f", or name one with --{field}-column"
            raise Problem(f"The {field} could be in any of {names}. Rename all but one{option}.")
        if found:
            positions[field] = found[0]
    return positions


def _records(
    lines: Iterator[tuple[int, str]], delimiter: str, width: int, positions: Mapping[str, int]
) -> Iterator[Record]:
    taken: list[tuple[int, str]] = []
    put_back: deque[tuple[int, str]] = deque()

    def next_line() -> str:
        taken.append(put_back.popleft() if put_back else next(lines, (0, "")))
        return taken[-1][1]

    while True:
        reader = csv.reader(iter(next_line, ""), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                line = taken[0][0]
                taken.clear()
                if any(cell.strip() for cell in cells[width:]):
                    yield Record(line, {}, "it has more cells than the header")
                elif any(cell.strip() for cell in cells):
                    yield Record(line, {field: "".join(cells[at : at + 1]).strip() for field, at in positions.items()})
            return
        except csv.Error:
            # A quote left open has swallowed the lines after it: read those again.
            yield Record(taken[0][0], {}, "a quote is misplaced or left open, or a cell is too long")
            put_back.extendleft(reversed([each for each in taken[1:] if each[1]]))
            taken.clear()
