"""CSV and Excel files, as shops and spreadsheets save them."""

import csv
import io
import os
import re
import stat
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import BinaryIO, NamedTuple, TextIO

from shopdoor.errors import Problem

HEADER_WITHIN = 100  # lines
LONGEST_LINE = 1 << 20
LARGEST_WORKBOOK = 500 << 20  # unpacked
# What spreadsheets save. Given a free choice, chardet reads a file with one odd byte as an EBCDIC or DOS one.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", *(f"cp{n}" for n in range(1250, 1258)), "cp932", "gb18030", "cp949"]

HeaderTest = Callable[[list[str]], bool]


class Row(NamedTuple):
    line: int
    cells: list[str]
    fault: str = ""


class Table(NamedTuple):
    header: list[str]  # empty if none was found
    rows: Iterator[Row]
    encoding_is_a_guess: bool = False


@contextmanager
def open_table(file: BinaryIO, is_header: HeaderTest, encoding: str | None) -> Iterator[Table]:
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        raise Problem(f"{file.name} is not a plain file. Save the customers as a CSV or .xlsx file first.")
    if os.pread(file.fileno(), 4, 0) == b"PK\3\4":
        with _open_workbook(file, is_header) as table:
            yield table
        return
    used = encoding or _detect_encoding(file)
    file.seek(0)
    try:
        with io.TextIOWrapper(file, used, errors="replace", newline="") as text:
            guessed = not encoding and not used.lower().startswith("utf")
            yield _read_csv(text, is_header)._replace(encoding_is_a_guess=guessed)
    except (UnicodeError, LookupError) as error:
        raise Problem(f"{file.name} cannot be read as {used}: {error}.") from None


def _detect_encoding(file: BinaryIO) -> str:
    """Judged on the lines that are not ASCII, which in a long file may all come late."""
    import chardet  # large, and only an import needs it

    lines = iter(lambda: file.readline(4096), b"")
    sample = b"".join(islice((line for line in lines if not line.isascii()), 200))
    return chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def _read_csv(file: TextIO, is_header: HeaderTest) -> Table:
    csv.field_size_limit(LONGEST_LINE)
    lines = _lines(file)
    for _, line in islice(lines, HEADER_WITHIN):
        # The separator is the one that brings out the header. csv.Sniffer goes by counts,
        # and takes PrestaShop's semicolon file for a comma one.
        splits = [(each, next(csv.reader([line], delimiter=each, skipinitialspace=True))) for each in ",;\t|"]
        if fitting := [split for split in splits if is_header(split[1])]:
            delimiter, header = max(fitting, key=lambda split: len(split[1]))
            return Table(header, _csv_rows(lines, delimiter))
    return Table([], iter(()))


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
        if len(line) == LONGEST_LINE:
            raise Problem(f"Line {number} is longer than 1 MiB. Nothing was imported.")
        yield number, line


def _csv_rows(lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    taken: list[tuple[int, str]] = []

    def texts(source: Iterator[tuple[int, str]]) -> Iterator[str]:
        for number, text in source:
            taken.append((number, text))
            yield text

    def read(source: Iterator[tuple[int, str]]) -> Iterator[Row]:
        """Up to the first bad row, whose lines it leaves in `taken`."""
        taken.clear()
        try:
            for cells in csv.reader(texts(source), delimiter=delimiter, skipinitialspace=True, strict=True):
                yield Row(taken[0][0], cells)
                taken.clear()
        except csv.Error:
            yield Row(taken[0][0], [], "a quote is misplaced or left open")

    yield from read(lines)
    while taken:
        # An open quote has swallowed the lines after it. Each is read alone, since one that opens a quote itself
        # would run into the same error. Only the last can start a row of several lines.
        swallowed = taken[1:]
        for line in swallowed[:-1]:
            yield from read(iter([line]))
        yield from read(chain(swallowed[-1:], lines))


@contextmanager
def _open_workbook(file: BinaryIO, is_header: HeaderTest) -> Iterator[Table]:
    import openpyxl  # slow to load

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > LARGEST_WORKBOOK:
            raise Problem(f"{file.name} unpacks to more than {LARGEST_WORKBOOK >> 20} MiB. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that are not read anyway
            tables = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets:
                sheet.reset_dimensions()  # some programs state a wrong size
                rows = (Row(line, list(map(_cell_text, cells))) for line, cells in enumerate(sheet.values, 1))
                if header := next((row for row in islice(rows, HEADER_WITHIN) if is_header(row.cells)), None):
                    tables[sheet.title] = Table(header.cells, rows)
            if len(tables) > 1:
                raise Problem(f"The customers could be in any of the sheets {list(tables)}. Delete all but one.")
            yield next(iter(tables.values()), Table([], iter(())))
    except Problem:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML parsers raise
        raise Problem(f"{file.name} is damaged, or is not an .xlsx file. Save it again as CSV or .xlsx.") from None


def _cell_text(value: object) -> str:
    if isinstance(value, int | float) and abs(value) >= 10**15:
        return f"{value:E}"  # a spreadsheet keeps 15 digits, and a CSV shows the loss in this way
    return "" if value is None else str(value)


_RISKY = re.compile(r"'+\d|'*\s*[-=+@]|'*[\t\r]")


def escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _RISKY.match(cell) else cell


def unescape_cell(text: str) -> str:
    """Also drops the apostrophe that Shopify puts before a long number."""
    return text[1:] if text.startswith("'") and (text[1:2].isdecimal() or _RISKY.match(text, 1)) else text
