"""Commands that move the owner's data in, out and away."""

import json
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from shopdoor.accounts import customers
from shopdoor.addresses import clean_address
from shopdoor.cli.common import Command, bind_option, confirm, home_path, say, shop_option, yes_option
from shopdoor.data import backups, exporting
from shopdoor.data.columns import choose_columns, is_header
from shopdoor.data.customer_file import read_customers
from shopdoor.data.importing import Import
from shopdoor.data.tables import open_table
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, DEPLOY, KEY, SETTINGS, open_home
from shopdoor.install import deploy
from shopdoor.install.setup import check_empty
from shopdoor.install.setup import upgrade as upgrade_home
from shopdoor.settings import load_settings, save_settings

_FILE = click.Path(path_type=Path)


@click.command(cls=Command)
@click.argument("email", required=False)
@click.option("--audit", is_flag=True, help="Write the audit trail as CSV instead.")
def export(email: str | None, audit: bool) -> None:
    """Write all customers as CSV, or all that is held on EMAIL as JSON, to standard output."""
    with closing(open_home(home_path())) as home:
        if email is not None and "@" not in email:
            raise Problem("EMAIL must be an address. For a file of all customers, run: shopdoor export > FILE")
        if email:
            click.echo(json.dumps(exporting.export_person(home, clean_address(email)), indent=2))
            return
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as out:
            (exporting.export_audit if audit else exporting.export_customers)(home, out)


@click.command(cls=Command)
@click.argument("email")
@yes_option
def erase(email: str, yes: bool) -> None:
    """Remove one person's address from the database, and stop their queued mail."""
    email = clean_address(email)
    with closing(open_home(home_path())) as home:
        confirm(yes, "This erases the account for good.")
        scrubbed = customers.erase_now(home, email)
    click.echo(
        "Erased." if scrubbed else "Erased. Something is reading the file, so the sender will clear it of the address."
    )
    for folder in (home.path / backups.SET_ASIDE, deploy.backup_folder(home.path)):
        if any(folder.glob("*")):
            click.echo(f"The older copies in {folder} are unchanged, and hold the address until they are deleted.")


@click.command(cls=Command)
@click.argument("file", type=_FILE)
@click.option(
    "--keep", type=click.IntRange(1), metavar="N", help="Take FILE as a folder of dated copies, and keep the newest N."
)
@yes_option
def backup(file: Path, keep: int | None, yes: bool) -> None:
    """Write the database, settings, overrides and deploy files to one verified file, while the shop runs."""
    if keep:
        file = backups.back_up_dated(home_path(), file, keep)
    else:
        if file.is_file():
            confirm(yes, f"This replaces {file}.")
        backups.back_up(home_path(), file)
    click.echo(f"Wrote and verified {file}.")


@click.command(cls=Command)
@click.argument("file", type=_FILE)
@bind_option
@shop_option
@yes_option
def restore(file: Path, yes: bool, **addresses: str | None) -> None:
    """Bring a backup into this home, or into an empty one. Ends every link, sign-in and queued mail."""
    path = home_path()
    if (path / DATABASE).exists() or (path / SETTINGS).exists():
        confirm(yes, f"This replaces the database, settings, overrides and deploy files in {path}.")
    elif not (path / DEPLOY).exists() and not (path / KEY).exists():
        check_empty(path)
    restored = backups.restore(path, file)
    click.echo("Restored. Start or restart the web service. Everyone must sign in again.")
    if restored.set_aside:
        click.echo(f"What it replaced is in {restored.set_aside}.")
    if not restored.has_admin:
        click.echo("There is no admin now. Add one: shopdoor admin add EMAIL")
    elif restored.key_is_new:
        click.echo("The home has a new key. Admins who used a second factor must turn it on again.")
    save_settings(path / SETTINGS, **addresses)
    say("left-alone", files=deploy.renew(path, load_settings(path / SETTINGS)))


@click.command(cls=Command)
@click.option("--yes", is_flag=True, hidden=True, expose_value=False)
def upgrade() -> None:
    """Back up, then bring the database and the deploy files to this release."""
    path = home_path()
    taken = upgrade_home(path)
    click.echo(f"Upgraded. The backup from before is {taken}." if taken else "The database is up to date.")
    say("left-alone", files=deploy.renew(path, load_settings(path / SETTINGS)))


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
    say("imported", columns=columns, totals=totals, update=update, dry_run=dry_run)
    sys.exit(bool(totals.bad))


def _counted(items: Iterator[Item], label: str) -> Iterator[Item]:
    hidden = not sys.stderr.isatty()
    with click.progressbar(
        items, label=label, show_pos=True, update_min_steps=1000, file=sys.stderr, hidden=hidden
    ) as bar:
        yield from bar


def _list_row(line: int, why: str) -> None:
    click.echo(("\r\033[K" if sys.stderr.isatty() else "") + f"line {line}: {why}", err=True)


COMMANDS = [import_, export, erase, backup, restore, upgrade]
