"""Commands that move the owner's data in, out and away."""

import json
import sys
from contextlib import closing
from pathlib import Path

import click

from shopdoor.addresses import clean_address
from shopdoor.cli.common import Command, bind_option, confirm, home_path, shop_option, yes_option
from shopdoor.cli.importing import import_
from shopdoor.data import backups, erasing, exporting
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, KEY, SETTINGS, open_home
from shopdoor.install.setup import check_empty, write_deploy_files
from shopdoor.install.upgrade import upgrade as upgrade_home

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
        scrubbed = erasing.erase_now(home, email)
    click.echo(
        "Erased." if scrubbed else "Erased. Something is reading the file, so the sender will clear it of the address."
    )
    if any((home.path / backups.SET_ASIDE).glob("*")):
        click.echo(f"The older copies in {home.path / backups.SET_ASIDE} are unchanged. Delete them once you can.")


@click.command(cls=Command)
@click.argument("file", type=_FILE)
@yes_option
def backup(file: Path, yes: bool) -> None:
    """Write the database, settings and overrides to one verified file, while the shop runs."""
    if file.is_file():
        confirm(yes, f"This replaces {file}.")
    backups.back_up(home_path(), file)
    click.echo(f"Wrote and verified {file}.")


@click.command(cls=Command)
@click.argument("file", type=_FILE)
@bind_option
@shop_option
@yes_option
def restore(file: Path, bind: str, shop: str, yes: bool) -> None:
    """Bring a backup into this home, or into an empty one. Ends every link, sign-in and queued mail."""
    path = home_path()
    if (path / DATABASE).exists() or (path / SETTINGS).exists():
        confirm(yes, f"This replaces the database, settings and overrides in {path}.")
    elif not (path / "deploy").exists() and not (path / KEY).exists():
        check_empty(path)
    aside = backups.restore(path, file)
    click.echo("Restored. Everyone must sign in again." + (f" What it replaced is in {aside}." if aside else ""))
    if not (path / "deploy").exists():
        with closing(open_home(path)) as home:
            write_deploy_files(path, home.settings, bind, shop)
        click.echo(f"The files in {path / 'deploy'} are for Shopdoor on {bind} and the shop on {shop}.")


@click.command(cls=Command)
@click.option("--yes", is_flag=True, hidden=True, expose_value=False)
def upgrade() -> None:
    """Back up, then bring the database to this release's schema."""
    taken = upgrade_home(home_path())
    click.echo(f"Upgraded. The backup from before is {taken}." if taken else "The database is up to date.")


COMMANDS = [import_, export, erase, backup, restore, upgrade]
