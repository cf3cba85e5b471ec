"""Commands that run the shop, or say how it is running."""

import json
import logging
import os
import re
import signal
import sys
from contextlib import closing

import click

from shopdoor.cli.common import Command, given_home, home_path
from shopdoor.errors import Problem, log_to_stderr
from shopdoor.home import open_home
from shopdoor.monitoring import alerts
from shopdoor.monitoring.reports import totals
from shopdoor.sending.run import Run


@click.command(cls=Command)
@click.option("--bind", metavar="ADDR", help="HOST:PORT or unix:PATH. Default: the setting BIND.")
@click.option("--workers", default=2, show_default=True, type=click.IntRange(1, 64), metavar="N")
def serve(bind: str | None, workers: int) -> None:
    """Serve the pages with gunicorn, for a proxy to sit in front of."""
    from shopdoor.cli.worker import Server
    from shopdoor.web import create_app

    if bind and not re.fullmatch(r"unix:.+|.*:\d+", bind):
        raise Problem("--bind must be HOST:PORT, like 127.0.0.1:8000, or unix:PATH.")
    home = open_home(home_path())
    Server(create_app(home), bind or home.settings.bind, workers).run()


@click.command(cls=Command)
@click.option(
    "--stay", default=0.0, type=click.FloatRange(0, 10**9), metavar="SECONDS", help="Watch for new mail this long."
)
def send(stay: float) -> None:
    """Submit the mail that is due, under one lease. Prints nothing when all is well."""
    log_to_stderr(logging.WARNING)
    with closing(open_home(home_path())) as home:
        run = Run(home, stay)

        def interrupt(*_: object) -> None:
            run.stop()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.write(2, b"Finishing any mail in flight. Ctrl-C again quits now, and leaves it unknown.\n")

        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, lambda *_: run.stop())
        run.run()


@click.command(cls=Command)
@click.option("--json", "as_json", is_flag=True, help="For scripts.")
def status(as_json: bool) -> None:
    """Show the counts and alerts. Exits 1 if there is an outage."""
    with closing(open_home(home_path())) as home, home.db.read() as tx:
        counts, raised = totals(tx, home), alerts.alerts(tx, home)
    if as_json:
        click.echo(json.dumps({**counts, "alerts": [alert._asdict() for alert in raised]}, indent=2))
    else:
        for name, count in counts.items():
            click.echo(f"{name.replace('_', ' '):<18}{count:>10,}")
        lines = [f"{alert.level.upper()}  {alert.message} {alert.remedy}" for alert in raised]
        click.echo("\n" + ("\n".join(lines) or "No alerts."))
    sys.exit(any(alert.level == "outage" for alert in raised))


@click.command(cls=Command)
def demo() -> None:
    """Try Shopdoor on this machine, with a mailbox that can lose an acknowledgement.

    It makes a home of its own and removes it afterwards. --home keeps it, in a folder that is empty or an
    earlier demo's.
    """
    from shopdoor.cli.demo import run_demo

    run_demo(home_path() if given_home() else None)


COMMANDS = [serve, send, status, demo]
