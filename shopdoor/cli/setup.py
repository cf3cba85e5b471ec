"""Commands that set a shop up and check it."""

import os
import sys
from functools import partial

import click

from shopdoor.addresses import clean_address
from shopdoor.cli.common import (
    Command,
    address_option,
    at_terminal,
    bind_option,
    confirm,
    home_path,
    shop_option,
    yes_option,
)
from shopdoor.data.backups import replace_key
from shopdoor.errors import Problem
from shopdoor.home import SETTINGS
from shopdoor.install.setup import check_answers, check_empty, create_home
from shopdoor.settings_file import FIELDS, from_environment

_QUESTIONS = {
    "base_url": "Address of the account pages (like https://shop.example.com/account)",
    "shop_name": "Name of the shop",
    "shop_url": "Address of the shop's front page (empty for none)",
    "languages": "Languages for customers, the main one first (like de,en)",
    "mail_from": "Address that mail comes from",
    "transport": "How mail leaves: smtp, resend or postmark",
    "smtp_host": "SMTP host",
    "smtp_port": "SMTP port",
    "smtp_user": "SMTP user (empty for none)",
    "smtp_password": "SMTP password",
    "api_key": "API key",
}
# For answers that are required and still to come.
_STAND_INS = {
    "base_url": "https://shop.example.com",
    "shop_name": "Shop",
    "mail_from": "shop@example.com",
    "smtp_host": "localhost",
    "smtp_password": "password",
    "api_key": "key",
}


def _check_so_far(texts: dict[str, str]) -> None:
    complete = _STAND_INS | {"smtp_user": "user" if texts.get("smtp_password") else ""} | texts
    if not complete["smtp_user"] and "smtp_password" not in texts:
        del complete["smtp_password"]
    check_answers(home_path(), complete)


def _checked(texts: dict[str, str], name: str, text: str) -> str:
    text = text if name == "smtp_password" else text.strip()
    try:
        _check_so_far(texts | {name: text})
    except Problem as problem:
        raise click.UsageError(str(problem)) from None  # click then asks again
    return text


def _ask(texts: dict[str, str]) -> None:
    _check_so_far(texts)  # a bad variable must not come out after the last question
    for name, question in _QUESTIONS.items():
        smtp = texts.get("transport", "smtp").lower() == "smtp"
        skip = (name.startswith("smtp") and not smtp) or (name == "api_key" and smtp)
        if name in texts or skip or (name == "smtp_password" and not texts.get("smtp_user")):
            continue
        texts[name] = click.prompt(
            question,
            default=None if name in _STAND_INS else str(FIELDS[name].default),
            show_default=bool(FIELDS[name].default),
            hide_input=name in ("smtp_password", "api_key"),
            value_proc=partial(_checked, texts, name),
        )


@click.command(cls=Command)
@bind_option
@shop_option
def init(bind: str, shop: str) -> None:
    """Create a home. Asks at a terminal for what SHOPDOOR_* variables do not say."""
    home = home_path()
    check_empty(home)
    texts = from_environment(os.environ)
    if at_terminal():
        _ask(texts)
    create_home(home, texts, bind, shop)
    click.echo(
        f"Created {home}. Your settings are in {SETTINGS}.\n"
        "Next: add an admin (shopdoor admin add EMAIL), install the files in its deploy folder,\n"
        "and check it all (shopdoor doctor --send-to EMAIL)."
    )


@click.command(cls=Command)
@click.option("--send-to", metavar="ADDRESS", help="Also send a test mail.")
@address_option("--resolver", envvar="SHOPDOOR_RESOLVER", help="A DNS server to ask in place of the system's.")
def doctor(send_to: str | None, resolver: str | None) -> None:
    """Check the installation step by step, as customers meet it. Exits 1 on a problem."""
    from shopdoor.install.doctor import examine
    from shopdoor.web.rehearsal import check_pages

    healthy = True
    for finding in examine(home_path(), check_pages, clean_address(send_to) if send_to else None, resolver):
        click.echo(f"{finding.verdict:<7}  {finding.text}")
        healthy &= finding.verdict != "PROBLEM"
    sys.exit(not healthy)


@click.command("new-key", cls=Command)
@yes_option
def new_key(yes: bool) -> None:
    """Replace a lost or exposed secret.key. Accounts and passwords stay."""
    confirm(yes, "This ends every link, sign-in and queued mail.")
    replace_key(home_path())
    click.echo("The home has a new key. Admins who used a second factor must turn it on again.")


COMMANDS = [init, doctor, new_key]
