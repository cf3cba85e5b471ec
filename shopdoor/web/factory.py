"""Building the Flask app for a home, with what holds for every request, response and failure."""

import io
import logging
import os
import traceback
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Blueprint, Flask, Response, g, render_template, request, send_from_directory
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import generate_csrf
from jinja2 import Environment, FileSystemLoader, TemplateSyntaxError
from werkzeug.exceptions import HTTPException, NotFound
from werkzeug.local import LocalProxy
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.security import safe_join

from shopdoor import languages
from shopdoor.accounts.limits import TooMany
from shopdoor.addresses import readable_address
from shopdoor.database import DatabaseProblem
from shopdoor.errors import Problem, describe, log, log_to_stderr
from shopdoor.home import Heartbeat, Home, clear_heartbeat, note_heartbeat, open_home
from shopdoor.settings import Settings
from shopdoor.web import account, admin_customers, admission, context, shop, visitor
from shopdoor.web.context import Sessions, home

LARGEST_BODY = 16 * 1024
_CACHE_SECONDS = 3600
# No form-action: browsers apply it to every redirect after a sign-in, such as one to a payment provider.
_CONTENT_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; font-src 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
errors = Blueprint("errors", __name__)


def create_app(home: Home | None = None) -> Flask:
    home = home or open_home()
    check_page_templates(home)
    clear_heartbeat(home.path, "page_broken")  # templates are read anew, so the owner may have mended it
    settings = home.settings
    log_to_stderr(logging.INFO)
    app = Flask("shopdoor", static_folder=None)
    app.extensions["shopdoor"] = home
    app.extensions["shopdoor.languages"] = languages.Languages(settings.languages, home.path)
    app.extensions["shopdoor.languages"].check()
    app.config.update(
        SECRET_KEY=home.keys.forms,
        MAX_CONTENT_LENGTH=LARGEST_BODY,
        SESSION_COOKIE_SECURE=settings.https,
        SESSION_COOKIE_SAMESITE="Lax",
        WTF_CSRF_TIME_LIMIT=None,  # a form left open overnight still works
        WTF_I18N_ENABLED=False,
    )
    app.session_interface = Sessions(home.keys.forms)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.loader = FileSystemLoader(home.search_path("templates"), encoding="utf-8-sig")
    app.jinja_env.globals.update(
        shop=settings.shop | {"terms_url": settings.terms_url, "privacy_url": settings.privacy_url},
        base=settings.prefix,
        csrf_token=generate_csrf,
        return_address=lambda: g.get("next", ""),
        back_to_shop=context.back_to_shop,
        _=languages.gettext_html,
        ngettext=languages.ngettext,
        language=LocalProxy(languages.current.get),
    )
    app.jinja_env.filters["readable"] = readable_address
    for views in (visitor, account, shop, admin_customers):
        app.register_blueprint(views.pages)
    app.register_blueprint(errors)

    @app.before_request
    def read_request() -> None:
        if "shop" not in request.blueprints and not request.path.startswith(("/admin/", "/static/")):
            context.prefer_language(None)
            context.read_return_address()

    @app.after_request
    def keep_out_of_caches(response: Response) -> Response:
        """A browser must keep a form that came back refused, or its Back button shows an error there."""
        is_refused = request.method == "POST" and request.blueprint in ("visitor", "account") and not response.location
        response.headers.setdefault("Cache-Control", "private, max-age=0" if is_refused else "no-store")
        return response

    app.teardown_request(lambda _: languages.current.set(languages.ENGLISH))  # type: ignore[type-var]
    admission.install(app)  # last, so that a request is refused in its own language, and before it waits

    @app.get("/static/<path:filename>")
    def static(filename: str) -> Response:
        for folder in home.search_path("static"):
            if (file := safe_join(str(folder), filename)) and os.path.isfile(file):
                return send_from_directory(folder, filename, max_age=_CACHE_SECONDS)
        raise NotFound

    @app.get("/static/accent.css")
    def accent() -> Response:
        css = ":root{{--accent:{accent};--on-accent:{on_accent}}}".format_map(settings.shop)
        seconds = _CACHE_SECONDS if request.args.get("v") == settings.accent_color else 0
        return Response(css, headers={"Cache-Control": f"max-age={seconds}"}, mimetype="text/css")

    app.wsgi_app = Middleware(app.wsgi_app, settings)  # type: ignore[method-assign]
    return app


def mount(shop_app: Flask, home: Path | str | None = None) -> None:
    """Serve Shopdoor from a Flask shop under BASE_URL's path, and let its views call current_customer()."""
    opened = open_home(home)
    if not opened.settings.prefix:
        raise Problem("To mount Shopdoor, SHOPDOOR_BASE_URL needs a path, such as /account.")
    shop_app.extensions["shopdoor"] = opened
    mounts = {opened.settings.prefix: create_app(opened)}
    shop_app.wsgi_app = DispatcherMiddleware(shop_app.wsgi_app, mounts)  # type: ignore[method-assign, arg-type]


def page_templates(home: Home) -> list[Path]:
    folder = home.path / "templates"
    return sorted(set(folder.rglob("*.html")) - set(folder.glob("mail/*")))


def check_page_templates(home: Home) -> None:
    """A broken one would fail every visit with no alert. Mail templates have an alert of their own."""
    for file in page_templates(home):
        try:
            Environment().parse(file.read_text(encoding="utf-8"))
        except UnicodeDecodeError:
            raise Problem(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
        except TemplateSyntaxError as error:
            raise Problem(f"{file}, line {error.lineno}: {error.message} Mend or remove the file.") from None


def _page(status: int, headers: dict[str, str] | None = None, **values: object) -> ResponseReturnValue:
    if request.blueprint == "shop":
        return "failing\n", status, {"Content-Type": "text/plain"}
    if request.blueprint == "shop.keyed":
        return {"error": HTTPStatus(status).phrase}, status, (headers or {}) | {"Content-Type": "application/json"}
    return render_template("error.html", status=status, **values), status, headers or {}


def _alert_the_owner(heartbeat: Heartbeat) -> None:
    if request.endpoint != "shop.health" and not request.path.startswith("/admin/"):
        note_heartbeat(home().path, heartbeat, home().db.clock())


@errors.app_errorhandler(HTTPException)
def refused(error: HTTPException) -> ResponseReturnValue:
    return _page(error.code or 400, dict(error.get_headers()))


@errors.app_errorhandler(TooMany)
def too_many(error: TooMany) -> ResponseReturnValue:
    return _page(429, {"Retry-After": str(error.seconds)}, minutes=-(-error.seconds // 60))


@errors.app_errorhandler(DatabaseProblem)
def unavailable(error: DatabaseProblem) -> ResponseReturnValue:
    log.error("database_unavailable page=%s %s", request.endpoint, error)
    _alert_the_owner("form_failed")
    return _page(503, {"Retry-After": "30"})


@errors.app_errorhandler(Exception)
def crashed(error: Exception) -> ResponseReturnValue:
    log.error("page_failed page=%s %s", request.endpoint, describe(error))
    files = (Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__))
    in_own_template = any(file.is_relative_to(home().path / "templates") for file in files)
    _alert_the_owner("page_broken" if in_own_template else "page_failed")
    return _page(500)


class Middleware:
    def __init__(self, app: WSGIApplication, settings: Settings) -> None:
        self._app, self._prefix = app, settings.prefix
        scheme, _, host = settings.origin.partition("://")
        self._location = {"wsgi.url_scheme": scheme, "HTTP_HOST": host, "SCRIPT_NAME": settings.prefix}
        self._headers = [
            ("Content-Security-Policy", _CONTENT_POLICY),
            ("Referrer-Policy", "strict-origin"),  # a link's token must not travel on as a referrer
            ("X-Content-Type-Options", "nosniff"),
            *([("Strict-Transport-Security", "max-age=31536000")] if settings.https else []),
        ]

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # BASE_URL alone says where the app is. A proxy or a mount may or may not have taken the prefix off.
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        if f"{path}/".startswith(f"{self._prefix}/"):
            path = path[len(self._prefix) :]
        environ = {**environ, **self._location, "PATH_INFO": path or "/"}
        # Without this flag, Flask refuses a body that ends before its stated length.
        if environ.pop("wsgi.input_terminated", False) and "HTTP_TRANSFER_ENCODING" in environ:
            # With no stated length, Flask would cut a large body short instead of refusing it.
            body = environ["wsgi.input"].read(LARGEST_BODY + 1)
            del environ["HTTP_TRANSFER_ENCODING"]
            environ |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}

        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None, /) -> Any:
            # No shared cache keeps a page, and "Vary: Cookie" would stop Back from showing one after a sign-in.
            return start_response(status, [each for each in headers if each[0] != "Vary"] + self._headers, exc_info)

        return self._app(environ, start)
