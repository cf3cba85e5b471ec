"""Commands that move the owner's data in, out and away."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

import click

from shopdoor.addresses import clean_address
from shopdoor.cli.common import Command, address_option, confirm, home_path, yes_option
from shopdoor.cli.importing import import_
from shopdoor.data import backups, erasing, exporting
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, DEPLOY, KEY, SETTINGS, open_home
from shopdoor.install import deploy
from shopdoor.install.closed_paths import closed_paths
from shopdoor.install.setup import check_empty
from shopdoor.install.upgrade import upgrade as upgrade_home
from shopdoor.settings_file import load_settings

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
@address_option("--bind", help="Where Shopdoor listens on this machine, if not where it did.")
@address_option("--shop", help="Where the shop listens on this machine, if not where it did.")
@yes_option
def restore(file: Path, bind: str | None, shop: str | None, yes: bool) -> None:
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
    if not restored.had_deploy_files:
        click.echo(f"This backup has no proxy files. Check that those in {path / DEPLOY} list your closed paths.")
    for old in deploy.adopt(path, load_settings(path / SETTINGS, os.environ), bind, shop):
        click.echo(f"{old.with_suffix('')} was written afresh for this machine. Any edits of yours are in {old.name}.")


@click.command(cls=Command)
@click.option("--yes", is_flag=True, hidden=True, expose_value=False)
def upgrade() -> None:
    """Back up, then bring the database and the deploy files to this release."""
    path = home_path()
    taken = upgrade_home(path)
    click.echo(f"Upgraded. The backup from before is {taken}." if taken else "The database is up to date.")
    written = deploy.renew(path, load_settings(path / SETTINGS, os.environ))
    if written:
        click.echo("Install these, as docs/data.md says under Upgrade:")
    for file in written:
        closed = closed_paths(file.name.removesuffix(".new"), deploy.read(path, file.name))
        click.echo(f"  {file}" + (f", which closes: {'  '.join(closed)}" if closed else ""))
    if any(file.suffix == ".new" for file in written):
        click.echo(
            "Your file beside each .new one is unchanged. Check that every closed path of yours is listed above,\n"
            "also those that you added under /etc. Copy over any other edit, and then let the new file replace yours."
        )


COMMANDS = [import_, export, erase, backup, restore, upgrade]
