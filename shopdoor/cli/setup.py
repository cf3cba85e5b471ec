"""Commands that set a shop up, connect it, check it and name its admins."""

import os
import sys
from contextlib import closing
from functools import partial

import click

from shopdoor.accounts import admins
from shopdoor.addresses import clean_address
from shopdoor.cli import common
from shopdoor.cli.common import Command, at_terminal, confirm, home_option, home_path, say, yes_option
from shopdoor.data.backups import replace_key
from shopdoor.errors import Problem
from shopdoor.home import SETTINGS, open_home
from shopdoor.install.bridges import BRIDGES, write_bridge
from shopdoor.install.setup import check_empty, create_home
from shopdoor.languages import Languages
from shopdoor.settings import FIELDS, convert, from_environment

_QUESTIONS = {
    "base_url": "Address of the account pages (like https://shop.example.com/account)",
    "shop_name": "Name of the shop",
    "shop_url": "Address of the shop's front page (empty for none)",
    "languages": "Languages for customers, the main one first (like de,en)",
    "mail_from": "Address that mail comes from",
    "transport": "How mail leaves: smtp, resend or postmark",
    "smtp_host": "SMTP host (of a relay such as Postmark or Amazon SES; a Gmail or Microsoft 365 mailbox works badly)",
    "smtp_port": "SMTP port",
    "smtp_user": "SMTP user (empty for none)",
    "smtp_password": "SMTP password",
    "api_key": "API key",
}
_MAY_BE_EMPTY = ("shop_url", "smtp_user")


def _checked(name: str, text: str) -> str:
    text = text if name == "smtp_password" else text.strip()
    try:
        if text or name not in _MAY_BE_EMPTY:
            convert(name, text)
        if name == "languages":
            Languages(text, home_path()).check()
    except Problem as problem:
        raise click.UsageError(str(problem)) from None  # click then asks again
    return text


def ask(texts: dict[str, str]) -> None:
    for name, text in texts.items():  # a bad variable must not come out after the last question
        if text:
            convert(name, text)
    for name, question in _QUESTIONS.items():
        smtp = texts.get("transport", "smtp").lower() == "smtp"
        skip = (name.startswith("smtp") and not smtp) or (name == "api_key" and smtp)
        if name in texts or skip or (name == "smtp_password" and not texts.get("smtp_user")):
            continue
        default = "" if FIELDS[name].required else str(FIELDS[name].default)
        texts[name] = click.prompt(
            question,
            default=default if default or name in _MAY_BE_EMPTY else None,
            show_default=bool(default),
            hide_input=name in ("smtp_password", "api_key"),
            value_proc=partial(_checked, name),
        )


@click.command(cls=Command)
@common.bind_option
@common.shop_option
def init(**given: str | None) -> None:
    """Create a home. Asks at a terminal for what SHOPDOOR_* variables do not say."""
    home = home_path()
    check_empty(home)
    texts = from_environment(os.environ) | {name: text for name, text in given.items() if text}
    if at_terminal():
        ask(texts)
    create_home(home, texts)
    click.echo(
        f"Created {home}. Your settings are in {SETTINGS}.\n"
        "Next: add an admin (shopdoor admin add EMAIL), install the files in its deploy folder,\n"
        "and check it all (shopdoor doctor --send-to EMAIL)."
    )


@click.command(cls=Command)
@click.option("--send-to", metavar="ADDRESS", help="Also send a test mail.")
@common.address_option("--resolver", envvar="SHOPDOOR_RESOLVER", help="A DNS server to ask in place of the system's.")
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


@click.command("new-key", cls=Command)
@yes_option
def new_key(yes: bool) -> None:
    """Replace a lost or exposed secret.key. Accounts and passwords stay."""
    confirm(yes, "This ends every link, sign-in and queued mail.")
    replace_key(home_path())
    click.echo("The home has a new key. Admins who used a second factor must turn it on again.")


@click.command(cls=Command)
@click.argument("shop", type=click.Choice(list(BRIDGES), case_sensitive=False))
@common.bind_option
def connect(shop: str, bind: str | None) -> None:
    """Write the bridge for a WordPress or Django shop."""
    with closing(open_home(home_path())) as home:
        say("connect", file=write_bridge(home, shop, bind), shop=shop, settings=home.settings)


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


COMMANDS = [init, doctor, new_key, connect, admin]
