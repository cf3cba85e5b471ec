"""What all commands share: --home, --yes, and one line in place of a traceback."""

import errno
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from shopdoor.errors import Problem
from shopdoor.home import find_home
from shopdoor.settings import BIND, SHOP


def _keep_home(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value:
        context.meta["home"] = value


home_option = click.option(
    "--home",
    metavar="DIR",
    expose_value=False,
    callback=_keep_home,
    help="The shop's folder. Default: $SHOPDOOR_HOME, else ~/.shopdoor.",
)
yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


def _host_and_port(_: click.Context, option: click.Parameter, address: str | None) -> str | None:
    found = re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:]+\]):(\d{1,5})", address or "", re.A)
    if address is not None and not (found and 0 < int(found[2]) < 65536):
        raise click.ClickException(f"{option.opts[0]} must be HOST:PORT, like {BIND}.")
    return address


address_option = partial(click.option, show_default=True, metavar="ADDR", callback=_host_and_port)
bind_option = address_option("--bind", default=BIND, help="Where Shopdoor will listen, for the deploy files.")
shop_option = address_option("--shop", default=SHOP, help="Where the shop listens, for the deploy files.")


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        home_option(self)

    def invoke(self, context: click.Context) -> Any:
        os.umask(0o077)
        try:
            return super().invoke(context)
        except Problem as problem:
            raise click.ClickException(str(problem)) from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly, as `| head` expects
            raise click.ClickException(
                ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
            ) from None


def given_home() -> str | None:
    given: str | None = click.get_current_context().meta.get("home")
    return given


def home_path() -> Path:
    return find_home(given_home())


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(yes: bool, consequence: str) -> None:
    if yes:
        return
    if not at_terminal():
        raise Problem(f"{consequence} Pass --yes to go ahead.")
    click.confirm(f"{consequence} Go ahead?", abort=True)
