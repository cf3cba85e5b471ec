"""Commands that move the owner's data in, out and away."""

import json
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import BinaryIO

import click

from shopdoor.accounts import customers
from shopdoor.addresses import clean_address
from shopdoor.cli.common import Command, confirm, home_path, say, yes_option
from shopdoor.clock import system_clock
from shopdoor.data import backups, exporting
from shopdoor.data.importing import Import
from shopdoor.errors import Problem
from shopdoor.home import note_heartbeat, open_home
from shopdoor.install import deploy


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
@click.argument("file", type=click.Path(path_type=Path))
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
    note_heartbeat(home_path(), "backed_up", system_clock())
    click.echo(f"Wrote and verified {file}.")


_column_option = partial(click.option, metavar="NAME", multiple=True)


@click.command("import", cls=Command)
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option("--update", is_flag=True, help="Fill in missing ids and passwords of customers here, and apply bans.")
@_column_option("--email-column", "email", help="The column with the address.")
@_column_option("--id-column", "id", help="The column with the old system's id.")
@_column_option("--password-column", "password", help="The column with the password hash.")
@_column_option("--active-column", "active", help="A column in which 1 or yes means that they may sign in.")
@_column_option("--blocked-column", "blocked", help="A column in which 1 or yes means that they may not.")
@_column_option("--ignore-column", "ignore", help="A column that is not to be read. May be repeated.")
@click.option("--encoding", metavar="NAME", help="Such as cp1250, if it is detected wrongly.")
def import_(file: BinaryIO, dry_run: bool, update: bool, encoding: str | None, **named: tuple[str, ...]) -> None:
    """Take in customers from a CSV or .xlsx file. Sends no mail. Exits 1 if it lists a bad row."""
    with closing(open_home(home_path())) as home:
        job = Import(home, update, dry_run)
        say("imported", columns=job.run(file, named, encoding), job=job)
    sys.exit(bool(job.totals["bad"]))


COMMANDS = [import_, export, erase, backup]
