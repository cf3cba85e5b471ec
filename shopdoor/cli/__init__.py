"""The `shopdoor` command. Each command imports what it needs when it runs, so the sender loads no Flask."""

import click

from shopdoor.cli import data, running, setup
from shopdoor.cli.common import home_option


@click.group(
    commands=[*setup.COMMANDS, *running.COMMANDS, *data.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="shopdoor")
@home_option
def main() -> None:
    """Customer signup, sign-in and password reset for a small shop."""
