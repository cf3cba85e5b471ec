"""Commands that set a shop up, connect it, check it and name its admins."""

import os
import sys
import tomllib
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from shopdoor.accounts import admins, passwords
from shopdoor.addresses import clean_address
from shopdoor.cli import common
from shopdoor.cli.common import Command, at_terminal, confirm, home_option, home_path, yes_option
from shopdoor.errors import Problem
from shopdoor.home import SETTINGS, open_home
from shopdoor.install.deploy import render
from shopdoor.install.setup import check_empty, create_home
from shopdoor.languages import Languages
from shopdoor.settings import FIELDS, build_settings, convert, from_environment

_QUESTIONS = tomllib.loads(render("questions.toml"))
password_option = click.option("--password-stdin", is_flag=True, help="Read the admin's password from standard input.")
_MAY_BE_EMPTY = ("shop_url", "smtp_user")


def asking_again(check: Callable[[str], object]) -> Callable[[str], str]:
    def checked(text: str) -> str:
        try:
            check(text)
        except Problem as problem:
            raise click.UsageError(str(problem)) from None  # click then asks again
        return text

    return checked


def _check_answer(name: str, text: str) -> None:
    if text.strip() or name not in _MAY_BE_EMPTY:
        convert(name, text.strip())
    if name == "languages":
        Languages(text, home_path()).check()


def answer_options(command: Any) -> Any:
    for name, question in reversed([*_QUESTIONS.items(), ("closed_paths", "For forward auth: like /members,/vip")]):
        click.option(f"--{name.replace('_', '-')}", metavar="TEXT", help=f"{question}.")(command)
    return common.bind_option(common.shop_option(command))


def given_answers(options: dict[str, Any]) -> dict[str, str]:
    """From options and variables. A bad one must not come out after the last question."""
    texts = from_environment(os.environ) | {name: text for name, text in options.items() if text is not None}
    for name in filter(texts.get, texts):
        convert(name, texts[name])
    return texts


def ask(texts: dict[str, str]) -> dict[str, str]:
    for name, question in _QUESTIONS.items() if at_terminal() else ():
        smtp = texts.get("transport", "smtp").lower() == "smtp"
        skip = (name.startswith("smtp") and not smtp) or (name == "api_key" and smtp)
        if name in texts or skip or (name == "smtp_password" and not texts.get("smtp_user")):
            continue
        default = "" if FIELDS[name].required else str(FIELDS[name].default)
        answer = click.prompt(
            question,
            default=default if default or name in _MAY_BE_EMPTY else None,
            show_default=bool(default),
            hide_input=name in ("smtp_password", "api_key"),
            value_proc=asking_again(partial(_check_answer, name)),
        )
        texts[name] = answer if name == "smtp_password" else answer.strip()
    build_settings(texts)
    return texts


@click.command(cls=Command)
@answer_options
def init(**given: str | None) -> None:
    """Create a home. Asks at a terminal for what options and SHOPDOOR_* variables do not say."""
    home = home_path()
    check_empty(home)
    texts = given_answers(given)
    create_home(home, ask({"closed_paths": "/members"} | texts if given["shop_address"] else texts))
    click.echo(f"Created {home}. Your settings are in {SETTINGS}. What remains is in docs/go-live.md, By hand.")


@click.command(cls=Command)
@click.option("--send-to", metavar="ADDRESS", help="Also send a test mail.")
@click.option("--resolver", type=common.address, envvar="SHOPDOOR_RESOLVER", help="A DNS server to ask, as IP:PORT.")
def doctor(send_to: str | None, resolver: str | None) -> None:
    """Check the installation step by step, as customers meet it. Exits 1 on a problem."""
    from shopdoor.install import doctor, doctor_look, doctor_mail, doctor_site

    checks: list[doctor.Check] = [
        doctor_look.check_pages,
        doctor_look.mail_templates,
        doctor_look.logo,
        doctor_site.site,
        doctor_site.bridge,
        doctor_mail.monitors,
        partial(doctor_mail.spf_and_dmarc, resolver_address=resolver),
        partial(doctor_mail.transport, send_to=clean_address(send_to) if send_to else None),
    ]
    seen = set()
    for finding in doctor.examine(home_path(), checks):
        if finding not in seen:  # one fault can break several checks
            click.echo(f"{finding.verdict:<7}  {finding.text}")
        seen.add(finding)
    sys.exit(any(finding.verdict == "PROBLEM" for finding in seen))


@click.group()
@home_option
def admin() -> None:
    """Add or remove the people who may open the admin pages."""


@admin.command("add", cls=Command)
@click.argument("email")
@password_option
def add_admin(email: str, password_stdin: bool) -> None:
    """Add an admin, or set a new password for one."""
    save_admin(home_path(), clean_address(email), password_stdin)


def save_admin(path: Path, email: str, password_stdin: bool) -> None:
    with closing(open_home(path)) as home:
        if password_stdin:
            password = sys.stdin.buffer.readline(4096).decode(errors="replace").rstrip("\r\n")
        elif at_terminal():
            check = asking_again(lambda typed: passwords.check_new_password(typed, home.settings, email))
            password = click.prompt("New admin password", hide_input=True, confirmation_prompt=True, value_proc=check)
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


COMMANDS = [init, doctor, admin]
