"""Commands that change the machine or the shop. Under sudo, they keep root for the steps that need it."""

import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import click

from shopdoor import migrations
from shopdoor.addresses import clean_address
from shopdoor.cli import common, setup
from shopdoor.cli.common import RootCommand, at_terminal, confirm, home_path, say, yes_option
from shopdoor.data import backups
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, DEPLOY, INSTALLED, KEY, SETTINGS, open_database, open_home
from shopdoor.install import bridges, deploy, doctor_site, machine
from shopdoor.install.setup import check_empty, create_home, upgrade_home
from shopdoor.settings import Settings, build_settings, load_settings, origin_of, read_file, save_settings


def _shop_options(command: Any) -> Any:
    click.option("--shop-python", "python", metavar="FILE", help="Django's. Default: of a venv beside it.")(command)
    click.option("--shop-user", "user", metavar="USER", help="Whom the shop runs as, if found wrongly.")(command)
    return click.option("--shop-folder", "folder", metavar="DIR", help="With wp-load.php or manage.py.")(command)


@contextmanager
def _step(name: str) -> Iterator[None]:
    click.echo(f"==> {name}")
    try:
        yield
    except (Problem, OSError) as error:
        raise Problem(f'The step "{name}" failed. {error}\nMend that, and run this command again.') from None


@click.command(cls=RootCommand)
@setup.answer_options
@_shop_options
@click.option("--admin", metavar="EMAIL", help="The first admin, who also gets the test mail.")
@setup.password_option
@click.option("--restore", "backup", type=click.File("rb"), help="Take the home from this backup, as on a new VM.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@yes_option
def install(admin: str | None, password_stdin: bool, backup: BinaryIO | None, dry_run: bool, **given: Any) -> None:
    """Set Shopdoor up on this machine, and connect the shop. It is safe to run again."""
    if not machine.has_root() or common.given_home():
        raise Problem(f"Run this with sudo. Its home is always {INSTALLED}; for another, use `shopdoor init`.")
    yes, folder, user, python = map(given.pop, ("yes", "folder", "user", "python"))
    texts, exists = setup.given_answers(given), (INSTALLED / SETTINGS).exists()
    if at_terminal() and folder is None and not machine.UNIT.exists():
        folder = click.prompt("Folder of your WordPress or Django shop, or none", machine.do("find-shop"))
    shop = bridges.find_shop(INSTALLED, folder, user, python)
    if exists:
        build_settings(read_file(INSTALLED / SETTINGS) | texts)
    elif not backup:
        texts = setup.ask({"bind": machine.do("free-address"), "shop_url": ""} | texts)
        texts["shop_url"] = texts["shop_url"] or origin_of(texts["base_url"]) + "/"
    if not admin and (backup or not exists or not _first_admin()):
        if not at_terminal():
            raise Problem("Name the first admin with --admin EMAIL.")
        admin = click.prompt("Your address, to sign in as admin", value_proc=setup.asking_again(clean_address))
    admin = admin and clean_address(admin)
    say("plan", home=INSTALLED, exists=exists, restore=backup, changed=texts, admin=admin, shop=shop)
    if dry_run:
        return
    confirm(yes, "No other file is changed.")

    with _step("Make the user, the home and the admin"):
        machine.do("prepare")
        machine.become_owner(INSTALLED, keep_root=True)
        if backup:
            _restore(INSTALLED, backup)
        elif not exists:  # aside first, so that an interruption leaves no half of a home
            shutil.rmtree(unfinished := INSTALLED.with_name("unfinished"), ignore_errors=True)
            create_home(unfinished, texts)
            unfinished.rename(INSTALLED)
        save_settings(INSTALLED / SETTINGS, **texts if exists or backup else {})
        if admin and not _first_admin(admin):
            setup.save_admin(INSTALLED, admin, password_stdin)
    with _step("Start the pages, the sender and the nightly backup"):
        settings = _apply(INSTALLED, shop, installing=True)
        machine.do("enable")
    with _step("Reach the pages through your web server"):  # before the shop starts sending customers there
        while not (reply := doctor_site.health(settings, settings.origin)).is_health:
            say("web-server", settings=settings, reply=reply, servers=machine.do("list-servers"))
            if not at_terminal():
                raise Problem("Add the line above.")
            click.prompt("Do that in another terminal, and press Enter", "", show_default=False)
    if shop:
        with _step("Move the customers in, and connect the shop"):
            _connect(INSTALLED, shop)
    folder = deploy.backup_folder(INSTALLED)
    with _step("Take a first backup, and check it all"):
        problems = _shopdoor("backup", str(folder), "--keep", "1000") | _shopdoor("send")
        problems |= _shopdoor("doctor", "--send-to", admin or _first_admin())
    say("installed", settings=settings, home=INSTALLED, backups=folder, problems=problems)
    sys.exit(problems)


def _first_admin(email: str | None = None) -> str:
    select = "SELECT email FROM admins WHERE password_hash NOT NULL AND email = coalesce(:email, email) ORDER BY id"
    with closing(open_database(INSTALLED)) as db, db.read() as tx:
        return tx.value(select, email=email) or ""


def _shopdoor(*words: str) -> int:
    """In a process that cannot regain root, since it runs the home's templates."""
    return subprocess.run([*deploy.program(), *words, "--home", INSTALLED], cwd="/").returncode


def _name_bridge(path: Path, kind: str) -> None:
    key = None if load_settings(path / SETTINGS).shop_key else secrets.token_hex(24)
    save_settings(path / SETTINGS, bridge=kind, shop_key=key)


def _apply(path: Path, shop: bridges.Shop | None = None, installing: bool = False) -> Settings:
    """Bring the deploy files into line with the settings and, on an installed machine, the service too."""
    if shop:
        _name_bridge(path, shop.kind)
    settings, managed = load_settings(path / SETTINGS), installing or machine.manages(path)
    owners = deploy.renew(path, settings)
    if managed:
        owners += machine.place(settings, shop)
        machine.do("start", bind=settings.bind)
    say("left-alone", files=owners, running=managed)
    return settings


def _connect(path: Path, shop: bridges.Shop) -> None:
    with closing(open_home(path)) as home:
        click.echo(f"The bridge is in place. Customers moved in: {shop.connect(home)}")


@click.command(cls=RootCommand)
@click.argument("kind", metavar="SHOP", type=click.Choice(list(bridges.BRIDGES), case_sensitive=False))
@_shop_options
@common.bind_option
def connect(kind: str, bind: str | None, **where: str | None) -> None:
    """Put the bridge in a wordpress or django shop, and move its customers in. With no folder, only write it."""
    with closing(open_home(path := home_path())) as home:
        shop = bridges.find_shop(path, **where)
    if shop and shop.kind != kind:
        raise Problem(f"{shop.folder} holds a {shop.kind} shop.")
    save_settings(path / SETTINGS, bind=bind)
    _name_bridge(path, kind)
    if shop and (home.settings.shop_key or machine.manages(path)):  # else the service does not have the key yet
        _apply(path, shop)
        _connect(path, shop)
    else:
        file = bridges.write_bridge(path, load_settings(path / SETTINGS), kind)
        say("connect", file=file, kind=kind, settings=home.settings)


@click.command(cls=RootCommand)
@_shop_options
@yes_option
def disconnect(yes: bool, **where: str | None) -> None:
    """Give the shop its customers back, with their present passwords, and take the bridge out."""
    with closing(open_home(home_path())) as home:
        if not (shop := bridges.find_connected(home, **where)):
            raise Problem("Found no connected shop. Pass --shop-folder, or empty the setting BRIDGE if it is gone.")
        confirm(yes, "The shop will check its customers' passwords itself again.")
        shop.disconnect(home)
    save_settings(home.path / SETTINGS, bridge="")
    if machine.manages(home.path):
        machine.do("forget-shop")
    click.echo("The shop has its customers back. Shopdoor keeps its own data.")


@click.command(cls=RootCommand)
@_shop_options
@yes_option
def uninstall(yes: bool, **where: str | None) -> None:
    """Disconnect the shop, and remove what `install` placed. The data stays."""
    if not machine.has_root() or home_path() != INSTALLED:
        raise Problem(f"Run this with sudo, on a machine that has {INSTALLED}.")
    confirm(yes, "This gives a connected shop its customers back, and removes Shopdoor's service and cron lines.")
    if load_settings(INSTALLED / SETTINGS).bridge:
        click.get_current_context().invoke(disconnect, yes=True, **where)
    machine.remove()


@click.command(cls=RootCommand)
@click.option("--yes", is_flag=True, hidden=True, expose_value=False)
def upgrade() -> None:
    """Stop, back up, migrate, renew the deploy files and the bridge, start, and check."""
    with closing(open_database(path := home_path())) as db:
        pending = migrations.pending(db)
    if pending:
        with machine.stopped(path):
            click.echo(f"Upgraded. The backup from before is {upgrade_home(path)}.")
    click.echo("The database is up to date.")
    with closing(open_home(path)) as home:
        shop = bridges.find_connected(home)
    _apply(path, shop)
    if shop:
        _connect(path, shop)
    elif home.settings.bridge:
        click.echo(f"Renew the shop's bridge: sudo shopdoor connect {home.settings.bridge} --shop-folder DIR")
    sys.exit(machine.manages(path) and _shopdoor("doctor"))


def _restore(path: Path, backup: BinaryIO) -> None:
    if not any((path / name).exists() for name in (DATABASE, SETTINGS, DEPLOY, KEY)):
        check_empty(path)
    with machine.stopped(path):
        say("restored", restored=backups.restore(path, backup))


@click.command(cls=RootCommand)
@click.argument("file", type=click.File("rb"))
@common.bind_option
@common.shop_option
@yes_option
def restore(file: BinaryIO, yes: bool, **addresses: str | None) -> None:
    """Bring a backup into this home, or into an empty one. Ends every link, sign-in and queued mail."""
    path = home_path()
    if (path / DATABASE).exists() or (path / SETTINGS).exists():
        confirm(yes, f"This replaces the database, settings, overrides and deploy files in {path}.")
    _restore(path, file)
    save_settings(path / SETTINGS, **addresses)
    _apply(path)


@click.command("new-key", cls=RootCommand)
@yes_option
def new_key(yes: bool) -> None:
    """Replace a lost or exposed secret.key. Accounts and passwords stay."""
    confirm(yes, "This ends every link, sign-in and queued mail.")
    with machine.stopped(home_path()):
        backups.replace_key(home_path())
    _apply(home_path())
    click.echo("The home has a new key. Admins who used a second factor must turn it on again.")


COMMANDS = [install, uninstall, connect, disconnect, upgrade, restore, new_key]
