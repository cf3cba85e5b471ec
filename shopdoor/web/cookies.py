"""What the browser carries. None of it is readable personal data, and none is named as a shop's cookie would be."""

import base64
from typing import NamedTuple

from flask import Flask, Request, request
from flask.sessions import SecureCookieSession, SessionInterface, SessionMixin
from itsdangerous import BadData, URLSafeSerializer
from werkzeug import Response

from shopdoor.home import Home
from shopdoor.settings import Settings


class Cookie(NamedTuple):
    name: str
    admin_only: bool = False  # and so never sent to the shop's paths

    def _full_name(self, settings: Settings) -> str:
        return ("" if not settings.https else "__Secure-" if self.admin_only else "__Host-") + self.name

    def read(self, settings: Settings, source: Request = request) -> str:
        return source.cookies.get(self._full_name(settings), "")

    def write(self, settings: Settings, response: Response, value: str, max_age: int | None = None) -> Response:
        response.set_cookie(
            self._full_name(settings),
            value,
            max_age,
            path=f"{settings.prefix}/admin" if self.admin_only else "/",
            secure=settings.https,
            httponly=True,
            samesite="Lax",
        )
        return response

    def delete(self, settings: Settings, response: Response) -> Response:
        return self.write(settings, response, "", max_age=0)


CUSTOMER = Cookie("shopdoor")
ADMIN = Cookie("shopdoor-admin", admin_only=True)
FORMS = Cookie("shopdoor-forms")
ADMIN_FORMS = Cookie("shopdoor-admin-forms", admin_only=True)
ASKED = Cookie("shopdoor-asked")


def remember_asked(home: Home, response: Response, form: str, email: str) -> Response:
    """For "check your mail": an address in the URL would reach the logs."""
    sealed = home.keys.cookie.seal(f"{form} {email}", b"asked")
    return ASKED.write(home.settings, response, base64.b16encode(sealed).decode())


def recall_asked(home: Home) -> tuple[str, str]:
    """The form and the address, or two empty strings."""
    try:
        text = home.keys.cookie.unseal(base64.b16decode(ASKED.read(home.settings)), b"asked")
    except ValueError:
        text = None
    form, _, email = (text or "").partition(" ")
    return form, email


class FormSessions(SessionInterface):
    """Flask's session, for the CSRF secret and one-line notices.

    It has no timestamp: Flask's own refuses a cookie from the future, as after a clock has stepped back.
    """

    def __init__(self, home: Home) -> None:
        self._settings = home.settings
        self._serializer = URLSafeSerializer(home.keys.forms, salt="session")

    def _cookie(self, source: Request) -> Cookie:
        return ADMIN_FORMS if source.path.startswith("/admin/") else FORMS

    def open_session(self, app: Flask, request: Request) -> SessionMixin:
        signed = (
            ""
            if request.path.startswith(("/session", "/auth/"))
            else self._cookie(request).read(self._settings, request)
        )
        try:
            return SecureCookieSession(self._serializer.loads(signed) if signed else None)
        except BadData:
            return SecureCookieSession()

    def save_session(self, app: Flask, session: SessionMixin, response: Response) -> None:
        if session.modified:
            self._cookie(request).write(self._settings, response, self._serializer.dumps(dict(session)))
