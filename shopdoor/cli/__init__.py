"""The `shopdoor` command. Flask is loaded only for those that serve pages."""

import click

from shopdoor.cli import data, install, running, setup
from shopdoor.cli.common import home_option


@click.group(
    commands=[*install.COMMANDS, *setup.COMMANDS, *running.COMMANDS, *data.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="shopdoor")
@home_option
def main() -> None:
    """Customer signup, sign-in and password reset for a small shop."""
