"""For the doctor: opening every page with the owner's templates, on a throwaway database."""

import dataclasses
import logging
import traceback
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from flask import Flask
from flask.testing import FlaskClient
from jinja2 import Undefined
from werkzeug.exceptions import BadRequest, InternalServerError, ServiceUnavailable

from shopdoor.accounts import trial
from shopdoor.accounts.limits import TooMany
from shopdoor.database import Database, create_database
from shopdoor.home import DATABASE, OVERRIDES, Home
from shopdoor.install.doctor.finding import Finding, note, ok, problem
from shopdoor.install.overrides import check_page_templates, page_templates
from shopdoor.languages import Languages
from shopdoor.logs import log
from shopdoor.web import cookies, create_app


class _Unprintable(Undefined):
    """A misspelt name would otherwise show as a gap in the page."""

    def __str__(self) -> NoReturn:
        self._fail_with_undefined_error()


def check_pages(home: Home) -> Iterator[Finding]:
    check_page_templates(home)
    Languages(home.settings.languages, home.path).check()  # here, so that a fault names the real file
    own = {str(file.relative_to(home.path / "templates")) for file in page_templates(home)}
    if not own:
        return
    with TemporaryDirectory() as folder, closing(Database(_stage(home, Path(folder)), home.db.clock)) as db:
        stage = dataclasses.replace(home, path=Path(folder), db=db)
        app = create_app(stage)
        log.setLevel(logging.CRITICAL)
        app.config.update(TESTING=True, WTF_CSRF_ENABLED=False)
        app.register_error_handler(Exception, _raise)
        for failure in (TooMany(60), BadRequest(), InternalServerError(), ServiceUnavailable()):
            app.add_url_rule(f"/{type(failure).__name__}", type(failure).__name__, partial(_raise, failure))
        app.jinja_env.undefined = _Unprintable
        faults = dict(_fault(error, stage.path, path) for path, error in _open_every_page(app, stage))
        used = {template.name for template in (app.jinja_env.cache or {}).values()}
    for place, what in faults.items():
        yield problem(f"{home.path}/{place}: {what}. Mend or remove the file.")
    if not faults:
        yield ok("Every page opens with your templates")
        yield from (note(f"No page used templates/{name}. Is its name right?") for name in sorted(own - used))


def _stage(home: Home, folder: Path) -> Path:
    for name in OVERRIDES:
        (folder / name).symlink_to(home.path / name)
    create_database(folder / DATABASE)
    return folder / DATABASE


def _raise(error: Exception) -> NoReturn:
    raise error


def _open_every_page(app: Flask, stage: Home) -> Iterator[tuple[str, Exception]]:
    """As a guest, and signed in. An empty post shows a form's errors, and a filled one the pages that follow."""
    people = trial.populate(stage)
    rules = [rule for rule in app.url_map.iter_rules() if "GET" in (rule.methods or ())]
    paths = [rule.rule for rule in rules if not rule.arguments and not rule.endpoint.startswith("shop.")]
    paths += [f"/link?t={token}" for token in [*people.links, "cut"]] + ["/admin/customers/1", "/nowhere"]
    requests: list[tuple[str, dict[str, str] | None]] = [(path, None) for path in paths]
    requests += [(path, {}) for path in paths if "logout" not in path]
    requests += [(path, {"email": trial.EMAIL}) for path in ("/signup", "/forgot-password", "/admin/customers")]
    for client in (app.test_client(), _signed_in(app, people)):
        for path, form in requests:
            try:
                send = client.get if form is None else client.post
                send(path, stage.settings.origin, data=form, follow_redirects=True).close()
            except Exception as error:  # an owner's template can raise anything
                yield path.partition("?")[0], error


def _signed_in(app: Flask, people: trial.People) -> FlaskClient:
    client = app.test_client(use_cookies=False)
    with app.app_context():
        both = f"{cookies.CUSTOMER.full_name}={people.customer}; {cookies.ADMIN.full_name}={people.admin}"
    client.environ_base["HTTP_COOKIE"] = both
    return client


def _fault(error: Exception, stage: Path, path: str) -> tuple[str, str]:
    """The innermost line of the owner's templates, and what went wrong there."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if Path(frame.filename).is_relative_to(stage)]
    what = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".")
    if not frames:
        return "templates", f"a file there breaks {path} ({what})"
    return f"{Path(frames[-1].filename).relative_to(stage)}, line {frames[-1].lineno}", what
