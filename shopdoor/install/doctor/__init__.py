"""Checks of an installation, each with its remedy. Nothing is changed, and no queued mail is sent."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from shopdoor.database import DatabaseProblem
from shopdoor.errors import Problem, describe
from shopdoor.home import Home, check_owner, open_home
from shopdoor.install.doctor import dns_checks, home_checks, look_checks, mail_checks, site_checks
from shopdoor.install.doctor.finding import Finding, ok, problem

Check = Callable[[Home], Iterator[Finding]]


def examine(path: Path, check_pages: Check, send_to: str | None, resolver: str | None) -> Iterator[Finding]:
    """The caller brings `check_pages`, because that needs the web app."""
    try:
        check_owner(path)
        if path.is_dir():
            yield from home_checks.files(path)
        home = open_home(path)
    except Exception as error:
        yield _failure(error)
        return
    yield ok(f"The settings and the key in {path} are good")
    checks: list[Check] = [
        home_checks.schema,
        home_checks.integrity,
        home_checks.disk,
        home_checks.admins,
        home_checks.backups,
        check_pages,
        look_checks.mail_templates,
        look_checks.logo,
        site_checks.site,
        site_checks.bridge,
        home_checks.sender,
        partial(dns_checks.spf_and_dmarc, resolver_address=resolver),
        partial(mail_checks.transport, send_to=send_to),
    ]
    failures = set()
    with closing(home):
        for check in checks:
            try:
                yield from check(home)
            except Exception as error:  # a broken home must not hide the later checks
                if (failure := _failure(error)) not in failures:
                    failures.add(failure)
                    yield failure


def _failure(error: Exception) -> Finding:
    if isinstance(error, DatabaseProblem):
        return problem(f"{error} If it is damaged, restore a backup.")
    return problem(str(error) if isinstance(error, Problem | OSError) else f"A check broke off: {describe(error)}.")
