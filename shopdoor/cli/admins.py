"""Commands for the people who may open the admin pages."""

import sys
from contextlib import closing

import click

from shopdoor.accounts import admins
from shopdoor.addresses import clean_address
from shopdoor.cli.common import (
    Command,
    at_terminal,
    confirm,
    home_option,
    home_path,
    yes_option,
)
from shopdoor.errors import Problem
from shopdoor.home import open_home


@click.group()
@home_option
def admin() -> None:
    """Add or remove the people who may open the admin pages."""


@admin.command("add", cls=Command)
@click.argument("email")
@click.option("--password-stdin", is_flag=True, help="Read the password from the first line of standard input.")
def add_admin(email: str, password_stdin: bool) -> None:
    """Add an admin, or set a new password for one."""
    email = clean_address(email)
    with closing(open_home(home_path())) as home:
        if password_stdin:
            password = sys.stdin.buffer.readline(4096).decode(errors="replace").rstrip("\r\n")
        elif at_terminal():
            password = click.prompt("Password", hide_input=True, confirmation_prompt=True)
        else:
            raise Problem("There is no terminal to ask for a password at. Use --password-stdin.")
        admins.save_admin(home, email, password)
    click.echo(f"Saved. Sign in at {home.settings.base_url}/admin/")


@admin.command("remove", cls=Command)
@click.argument("email")
@yes_option
def remove_admin(email: str, yes: bool) -> None:
    """Remove an admin, and end their sign-ins."""
    with closing(open_home(home_path())) as home:
        confirm(yes, "This removes the admin.")
        with home.db.write() as tx:
            admins.remove_admin(tx, clean_address(email))
    click.echo("Removed.")


@admin.command("reset-second-factor", cls=Command)
@click.argument("email")
def reset_second_factor(email: str) -> None:
    """Turn off an admin's second factor, as when their phone is lost."""
    with closing(open_home(home_path())) as home, home.db.write() as tx:
        admins.reset_second_factor(tx, home, clean_address(email))
    click.echo("The second factor is off. The password alone signs in, until it is turned on again.")
