"""Which language a request is answered in: `?lang=`, then the one remembered, then the browser's."""

from flask import Flask, current_app, request, session
from markupsafe import Markup, escape
from werkzeug.local import LocalProxy

from shopdoor.home import Home
from shopdoor.languages import ENGLISH, Languages, current, fill, ngettext
from shopdoor.web.context import is_navigation


def install(app: Flask, home: Home) -> None:
    app.extensions["shopdoor.languages"] = languages = Languages(home.settings.languages, home.path)
    languages.check()
    app.jinja_env.globals.update(_=_translate, ngettext=ngettext, language=LocalProxy(current.get))
    app.before_request(_choose)
    app.teardown_request(lambda _: current.set(ENGLISH))  # type: ignore[type-var]


def _translate(phrase: str, **values: object) -> Markup:
    """A phrase is plain text, but a value may be markup."""
    text = escape(current.get().phrases.gettext(phrase))
    return Markup(fill(text, {name: escape(value) for name, value in values.items()})) if values else text


def _choose() -> None:
    if request.blueprint != "shop" and not request.path.startswith(("/admin/", "/static/")):
        prefer(None)


def prefer(code: str | None) -> None:
    """Answer in this language from now on, unless the request names another."""
    languages: Languages = current_app.extensions["shopdoor.languages"]
    if len(languages.offered) == 1:
        current.set(languages.offered[0])
        return
    named = languages.closest(request.args.get("lang"), code)
    if named and is_navigation():
        session["lang"] = named.code
    accepted = [wish for wish, quality in request.accept_languages if quality]
    current.set(named or languages.choose(session.get("lang"), *accepted))
