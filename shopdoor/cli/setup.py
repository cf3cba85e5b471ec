"""Commands that set a shop up, connect it, check it and name its admins."""

import os
import shlex
import sys
from contextlib import closing
from functools import partial

import click
from click.core import ParameterSource

from shopdoor.accounts import admins
from shopdoor.addresses import clean_address
from shopdoor.cli.common import (
    Command,
    address_option,
    at_terminal,
    bind_option,
    confirm,
    home_option,
    home_path,
    shop_option,
    yes_option,
)
from shopdoor.data.backups import replace_key
from shopdoor.errors import Problem
from shopdoor.home import SETTINGS, open_home
from shopdoor.install.bridges import BRIDGES, write_bridge
from shopdoor.install.setup import check_answers, check_empty, create_home
from shopdoor.settings import FIELDS, from_environment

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
    from shopdoor.install import doctor, doctor_look, doctor_mail, doctor_site

    checks: list[doctor.Check] = [
        doctor_look.check_pages,
        doctor_look.mail_templates,
        doctor_look.logo,
        doctor_site.site,
        doctor_site.bridge,
        partial(doctor_mail.spf_and_dmarc, resolver_address=resolver),
        partial(doctor_mail.transport, send_to=clean_address(send_to) if send_to else None),
    ]
    healthy = True
    for finding in doctor.examine(home_path(), checks):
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


_NEW_KEY = "Restart Shopdoor, so that it reads the new SHOP_KEY in its settings:\nsudo systemctl restart shopdoor"
_NO_PATH = (
    "The shop sees a sign-in only on its own host name. If {base_url} is another, set BASE_URL "
    "to a path on the shop's, like https://shop.example.com/account, and run this command again."
)
_EXPORT = "Export your customers to a private file:\ninstall -m 600 /dev/null customers.csv\n"
_IMPORT = (
    "Import them, then delete both copies, which hold password hashes:\n"
    "sudo install -m 600 -o shopdoor customers.csv /var/lib/shopdoor/\n"
    "sudo -u shopdoor shopdoor import /var/lib/shopdoor/customers.csv\n"
    "sudo rm customers.csv /var/lib/shopdoor/customers.csv"
)
_STEPS = {
    "wordpress": [
        "Install the plugin. Here WordPress is in /var/www/html, and runs as www-data:\n"
        "sudo install -D -m 640 -g www-data {file} /var/www/html/wp-content/mu-plugins/shopdoor.php",
        _EXPORT + "sudo -u www-data HTTP_HOST={host} php -r "
        "'require \"/var/www/html/wp-load.php\"; Shopdoor\\export();' > customers.csv",
        _IMPORT,
    ],
    "django": [
        "In the folder of manage.py, as the user that the shop runs as, copy the bridge:\n"
        'sudo install -m 600 -o "$USER" {file} .',
        _EXPORT + "python manage.py shell -v 0 -c 'import shopdoor_django; shopdoor_django.export()' > customers.csv",
        _IMPORT,
        "Add this to MIDDLEWARE, after Django's AuthenticationMiddleware, and restart the shop:\n"
        '"shopdoor_django.ShopdoorMiddleware",',
        "Have cron run this every minute, so that the shop follows changes while no customer visits:\n"
        "python manage.py shell -v 0 -c 'import shopdoor_django; shopdoor_django.follow_changes()'",
    ],
}


@click.command(cls=Command)
@click.argument("shop", type=click.Choice(list(BRIDGES), case_sensitive=False))
@bind_option
def connect(shop: str, bind: str) -> None:
    """Write the bridge for a WordPress or Django shop. Without --bind, it asks where deploy/shopdoor.service serves."""
    given = click.get_current_context().get_parameter_source("bind") is not ParameterSource.DEFAULT
    with closing(open_home(home_path())) as home:
        file, settings = write_bridge(home, shop, bind if given else None), home.settings
    steps = [_NO_PATH] * (not settings.prefix) + [_NEW_KEY] * (not settings.shop_key) + _STEPS[shop]
    values = {
        "file": shlex.quote(str(file)),
        "host": settings.origin.partition("://")[2],
        "base_url": settings.base_url,
    }
    click.echo(f"Wrote {file}. It holds SHOP_KEY, so keep it private. What remains:")
    for number, step in enumerate(steps, 1):
        click.echo(f"\n{number}. " + step.format_map(values).replace("\n", "\n     "))
    click.echo(f"\nThen sign in to the shop, and run `shopdoor doctor`. docs/{shop}.md explains each step.")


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
