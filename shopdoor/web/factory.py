"""Building the Flask app for a home."""

import logging
import os
from pathlib import Path

from flask import Flask, Response, abort, request, send_from_directory
from flask_wtf.csrf import generate_csrf
from jinja2 import FileSystemLoader
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.security import safe_join

from shopdoor.addresses import readable_address
from shopdoor.errors import Problem
from shopdoor.home import Home, open_home
from shopdoor.install.overrides import check_page_templates
from shopdoor.logs import log_to_stderr
from shopdoor.web import account, admin, admission, errors, language, shop, visitor
from shopdoor.web.context import return_address
from shopdoor.web.cookies import Sessions
from shopdoor.web.middleware import LARGEST_BODY, Middleware

_CACHE_SECONDS = 3600


def create_app(home: Home | None = None) -> Flask:
    home = home or open_home()
    check_page_templates(home)
    settings = home.settings
    log_to_stderr(logging.INFO)
    app = Flask("shopdoor", static_folder=None)
    app.extensions["shopdoor"] = home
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
        return_address=return_address,
    )
    language.install(app, home)
    app.jinja_env.filters["readable"] = readable_address
    for views in (visitor, account, shop, admin, errors):
        app.register_blueprint(views.pages)

    @app.before_request
    def refuse_large_body() -> None:
        if request.method == "POST" and (request.content_length or 0) > LARGEST_BODY and request.blueprint != "shop":
            abort(413)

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
