"""Connecting the shop that the owner already has."""

import shlex
from contextlib import closing

import click
from click.core import ParameterSource

from shopdoor.cli.common import Command, bind_option, home_path
from shopdoor.home import open_home
from shopdoor.install.bridges import BRIDGES, write_bridge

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
