"""The import command."""

import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from shopdoor.cli.common import Command, home_path
from shopdoor.data.columns import Columns, choose_columns, is_header
from shopdoor.data.customer_file import read_customers
from shopdoor.data.importing import Import, Totals
from shopdoor.data.tables import open_table
from shopdoor.errors import Problem
from shopdoor.home import open_home

Item = TypeVar("Item")
_column_option = partial(click.option, metavar="NAME", multiple=True)


def _known_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except (LookupError, UnicodeError):
        raise click.ClickException(f"There is no encoding named {name!r}.") from None
    return name


@click.command("import", cls=Command)
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option("--update", is_flag=True, help="Fill in missing ids and passwords of customers here, and apply bans.")
@_column_option("--email-column", "email", help="The column with the address.")
@_column_option("--id-column", "id", help="The column with the old system's id.")
@_column_option("--password-column", "password", help="The column with the password hash.")
@_column_option("--active-column", "active", help="A column in which 1 or yes means that they may sign in.")
@_column_option("--blocked-column", "blocked", help="A column in which 1 or yes means that they may not.")
@_column_option("--ignore-column", "ignore", help="A column that is not to be read. May be repeated.")
@click.option("--encoding", metavar="NAME", callback=_known_encoding, help="Such as cp1250, if it is detected wrongly.")
def import_(file: Path, dry_run: bool, update: bool, encoding: str | None, **named: tuple[str, ...]) -> None:
    """Take in customers from a CSV or .xlsx file. Sends no mail. Exits 1 if it lists a bad row."""
    try:
        with closing(open_home(home_path())) as home:
            with open_table(file, partial(is_header, named=named), encoding) as table:
                columns = choose_columns(table.header, named)
                customers = read_customers(_counted(table.rows, "Reading"), columns, table.encoding_is_a_guess)
            totals = Import(home, _list_row, update=update, dry_run=dry_run).run(_counted(customers, "Importing"))
    except KeyboardInterrupt:
        raise Problem("Stopped. What has come in stays; run it again to finish.") from None
    click.echo("\n".join(_summary(columns, totals, update, dry_run)))
    sys.exit(bool(totals.bad))


def _counted(items: Iterator[Item], label: str) -> Iterator[Item]:
    hidden = not sys.stderr.isatty()
    with click.progressbar(
        items, label=label, show_pos=True, update_min_steps=1000, file=sys.stderr, hidden=hidden
    ) as bar:
        yield from bar


def _list_row(line: int, why: str) -> None:
    click.echo(("\r\033[K" if sys.stderr.isatty() else "") + f"line {line}: {why}", err=True)


def _summary(columns: Columns, totals: Totals, update: bool, dry_run: bool) -> Iterator[str]:
    fields = ["active", "email", "id", "password", *filter(columns.names, ["blocked", "guest"])]
    used = (f"{field}: {' and '.join(map(repr, columns.names(field))) or 'none'}" for field in fields)
    yield f"Columns used. {', '.join(used)}"
    if unused := [repr(columns.header[at][:40]) for at in columns.unused if columns.header[at]]:
        yield f"Columns not used: {', '.join(unused[:100])}"
        if "id" not in columns.single:
            yield "  If one of them is your shop's id for the customer, pass --id-column."
    yield f"{'Would import' if dry_run else 'Imported'}: {totals.imported}"
    yield f"  of them disabled: {totals.disabled}"
    yield f"  of them with no usable password (they get in through forgot-password): {totals.without_password}"
    if update:
        yield f"{'Would update' if dry_run else 'Updated'}: {totals.updated}"
    yield f"Already customers, left alone: {totals.already_here}"
    if totals.could_update:
        yield f"  of them with a ban, id or password that --update would apply: {totals.could_update}"
    if totals.gone:
        yield f"Erased or moved earlier, left out: {totals.gone}"
    yield f"Bad rows, left out: {totals.bad}"
