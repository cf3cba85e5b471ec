"""The owner's logo and templates: writing every mail, and opening every page on a throwaway database."""

import dataclasses
import logging
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn
from xml.etree import ElementTree

from flask import Flask
from jinja2 import Undefined
from PIL import Image
from werkzeug.exceptions import BadRequest, InternalServerError, ServiceUnavailable

from shopdoor.accounts import signins
from shopdoor.accounts.limits import TooMany
from shopdoor.database import Database, create_database
from shopdoor.errors import log
from shopdoor.home import DATABASE, OVERRIDES, Home
from shopdoor.install.doctor import Finding, note, ok, problem
from shopdoor.languages import Languages
from shopdoor.outbox import intents
from shopdoor.outbox.rows import Purpose
from shopdoor.sending.compose import Composer, mail_logo
from shopdoor.web import context, create_app
from shopdoor.web.factory import check_page_templates, page_templates

_BROWSER_FORMATS = {"PNG", "JPEG", "MPO", "GIF", "WEBP", "AVIF", "ICO", "BMP"}


def mail_templates(home: Home) -> Iterator[Finding]:
    languages = Languages(home.settings.languages, home.path)
    languages.check()
    composer = Composer(home)
    for purpose in Purpose:
        token = "token" if purpose.has_link else ""
        try:
            for language in languages.offered:
                composer.compose(purpose, "0", 0, home.settings.mail_from, token, language=language.code)
        except Exception as error:  # an owner's template can raise anything
            yield problem(f"The mail for {purpose} cannot be written: {error}. Mend it in templates/mail.")


def logo(home: Home) -> Iterator[Finding]:
    if not home.settings.logo:
        return
    file = home.path / "static" / home.settings.logo
    if _is_image(file):
        yield ok("The logo is an image that browsers show")
        if mail_logo(file) is None:
            yield note(f"Mail cannot show an SVG, and so has no logo. Put {file.stem}.png beside it.")
    else:
        yield problem(
            f"A browser cannot show {file}. Export the logo as PNG, JPEG, GIF, WebP or SVG, with that ending to its "
            'name. An SVG needs xmlns="http://www.w3.org/2000/svg".'
        )


def _is_image(file: Path) -> bool:
    """The ending decides the type that is served. Browsers forgive one bitmap format for another, but not for SVG."""
    try:
        if file.suffix.lower() == ".svg":
            return ElementTree.parse(file).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        with Image.open(file) as image:
            image.load()
            return {image.format, Image.registered_extensions().get(file.suffix.lower())} <= _BROWSER_FORMATS
    except (OSError, SyntaxError, ValueError, LookupError, Image.DecompressionBombError):
        return False


def _populate(home: Home) -> tuple[list[str], str]:
    """Return the tokens of one link of each kind, and the cookies of a customer who is an admin too."""
    with home.db.write() as tx:
        tx.run("INSERT INTO accounts (id, email, state, created_at) VALUES (1, 'ann@example.com', 'active', :now)")
        tx.run("INSERT INTO admins (id, email, password_hash) VALUES (1, 'admin@example.com', '')")

        def link(purpose: Purpose) -> str:
            intents.ask(tx, home, 1, purpose, "new@example.com", intents.Request(), mailed=True)
            payload = intents.unseal(tx, home.keys, intents.active(tx, 1, purpose))
            return payload.token if payload else ""

        ended = link(Purpose.RESET)
        intents.revoke_links(tx, 1)
        links = ["cut", ended, *(link(purpose) for purpose in Purpose if purpose.has_link)]
        customer, admin = signins.start(tx, home.keys, account_id=1), signins.start(tx, home.keys, admin_id=1)
    return links, f"{context.CUSTOMER.full_name}={customer}; {context.ADMIN.full_name}={admin}"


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
    with TemporaryDirectory() as folder, ExitStack() as stack:
        for name in OVERRIDES:
            Path(folder, name).symlink_to(home.path / name)
        create_database(Path(folder, DATABASE))
        db = stack.enter_context(closing(Database(Path(folder, DATABASE), home.db.clock)))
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


def _raise(error: Exception) -> NoReturn:
    raise error


def _open_every_page(app: Flask, stage: Home) -> Iterator[tuple[str, Exception]]:
    """As a guest, and signed in. An empty post shows a form's errors, and a filled one the pages that follow."""
    with app.app_context():
        links, cookies = _populate(stage)
    rules = [rule for rule in app.url_map.iter_rules() if "GET" in (rule.methods or ())]
    paths = [rule.rule for rule in rules if not rule.arguments and not rule.endpoint.startswith("shop.")]
    paths += [f"/link?t={token}" for token in links] + ["/admin/customers/1", "/nowhere"]
    requests: list[tuple[str, dict[str, str] | None]] = [(path, None) for path in paths]
    requests += [(path, {}) for path in paths if "logout" not in path]
    requests += [(path, {"email": "ann@example.com"}) for path in ("/signup", "/forgot-password", "/admin/customers")]
    for client, headers in [(app.test_client(), {}), (app.test_client(use_cookies=False), {"Cookie": cookies})]:
        for path, form in requests:
            try:
                send = client.get if form is None else client.post
                send(path, stage.settings.origin, data=form, headers=headers, follow_redirects=True).close()
            except Exception as error:  # an owner's template can raise anything
                yield path.partition("?")[0], error


def _fault(error: Exception, stage: Path, path: str) -> tuple[str, str]:
    """The innermost line of the owner's templates, and what went wrong there."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if Path(frame.filename).is_relative_to(stage)]
    what = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".")
    if not frames:
        return "templates", f"a file there breaks {path} ({what})"
    return f"{Path(frames[-1].filename).relative_to(stage)}, line {frames[-1].lineno}", what
