"""What all commands share: --home, --yes, and one line in place of a traceback."""

import errno
import os
import sys
from pathlib import Path
from typing import Any

import click

from shopdoor.errors import Problem
from shopdoor.home import find_home, user_name
from shopdoor.install.deploy import render
from shopdoor.install.machine import become_owner
from shopdoor.settings import convert


def _keep_home(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value:
        context.meta["home"] = value


home_option = click.option(
    "--home",
    metavar="DIR",
    expose_value=False,
    callback=_keep_home,
    help="The shop's folder. Default: $SHOPDOOR_HOME, else ~/.shopdoor, else the installed one.",
)
yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


def address(text: str) -> str:
    try:
        return str(convert("bind", text))
    except Problem:
        raise click.ClickException("An address must be HOST:PORT, like 127.0.0.1:8000.") from None


bind_option = click.option("--bind", type=address, help="Sets BIND: where Shopdoor listens.")
shop_option = click.option("--shop", "shop_address", type=address, help="For forward auth: where the shop listens.")


class Command(click.Command):
    """Under sudo, it runs as the home's owner. Files that it was given to read are open by then."""

    keeps_root = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        home_option(self)

    def invoke(self, context: click.Context) -> Any:
        os.umask(0o077)
        try:
            become_owner(home_path(), self.keeps_root)
            return super().invoke(context)
        except Problem as problem:
            raise click.ClickException(str(problem)) from None
        except PermissionError as error:  # which surprises under sudo
            raise click.ClickException(f"{error.filename}: the user {user_name(os.getuid())} has no access.") from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly, as `| head` expects
            raise click.ClickException(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from None


class RootCommand(Command):
    keeps_root = True


def given_home() -> str | None:
    return click.get_current_context().meta.get("home")


def home_path() -> Path:
    return find_home(given_home())


def say(template: str, /, **values: object) -> None:
    click.echo(render(f"{template}.txt", **values), nl=False)


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(yes: bool, consequence: str) -> None:
    if yes:
        return
    if not at_terminal():
        raise Problem(f"{consequence} Pass --yes to go ahead.")
    click.confirm(f"{consequence} Go ahead?", abort=True)
