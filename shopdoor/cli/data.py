"""Commands that move the owner's data in, out and away."""

import json
import sys
from contextlib import closing
from pathlib import Path

import click

from shopdoor.addresses import clean_address
from shopdoor.cli.common import Command, bind_option, confirm, home_path, shop_option, yes_option
from shopdoor.data import backups, erasing, exporting
from shopdoor.data.customer_file import detect_encoding, read_records
from shopdoor.data.importing import import_customers
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, KEY, SETTINGS, open_home
from shopdoor.install.setup import check_empty, write_deploy_files
from shopdoor.install.upgrade import upgrade as upgrade_home

_FILE = click.Path(path_type=Path)


def _list_bad_row(line: int, fault: str) -> None:
    click.echo(("\r\033[K" if sys.stderr.isatty() else "") + f"line {line}: {fault}", err=True)


@click.command("import", cls=Command)
@click.argument("file", type=_FILE)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option("--email-column", "email", metavar="NAME", help="The column with the address.")
@click.option("--id-column", "id", metavar="NAME", help="The column with the old system's id.")
@click.option("--active-column", "active", metavar="NAME", help="The column that says who may sign in.")
@click.option("--password-column", "password", metavar="NAME", help="The column with the password hash.")
@click.option("--encoding", metavar="NAME", help="Such as cp1252, if the file's is detected wrongly.")
def import_(file: Path, dry_run: bool, encoding: str | None, **columns: str | None) -> None:
    """Take in customers from a CSV file. Sends no mail. Exits 1 if any row was left out."""
    if file.exists() and not file.is_file():
        raise Problem(f"{file} is not a plain file. Save the customers as a CSV file first.")
    encoding = encoding or detect_encoding(file)
    try:
        "".encode(encoding)
    except LookupError:
        raise Problem(f"There is no encoding named {encoding!r}.") from None
    with closing(open_home(home_path())) as home, file.open(encoding=encoding, errors="replace", newline="") as text:
        try:
            used, records = read_records(text, {field: name for field, name in columns.items() if name})
            hidden = not sys.stderr.isatty()
            with click.progressbar(
                records, show_pos=True, update_min_steps=1000, file=sys.stderr, hidden=hidden
            ) as bar:
                totals = import_customers(home, iter(bar), _list_bad_row, dry_run=dry_run)
        except UnicodeError as error:
            raise Problem(f"{file} cannot be read as {encoding}: {error}.") from None
        except KeyboardInterrupt:
            raise Problem("Stopped. What has come in stays; run it again to finish.") from None
    chosen = (f"{field}: {repr(used[field]) if field in used else 'none'}" for field in columns)
    click.echo(
        f"Columns used. {', '.join(sorted(chosen))}\n"
        f"{'Would import' if dry_run else 'Imported'}: {totals.imported}\n"
        f"  of them with no usable password (they get in through forgot-password): {totals.without_password}\n"
        f"Already customers, left alone: {totals.already_here}\n"
        f"Bad rows, left out: {totals.bad}"
    )
    sys.exit(bool(totals.bad))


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
