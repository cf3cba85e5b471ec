"""What the browser carries. None of it is readable personal data, and none is named as a shop's cookie would be."""

from typing import Any, NamedTuple

from flask import Flask, request
from flask.sessions import SecureCookieSessionInterface
from itsdangerous import URLSafeSerializer
from werkzeug import Response

from shopdoor.web.context import home


class Cookie(NamedTuple):
    name: str
    admin_only: bool = False  # and so never sent to the shop's paths

    @property
    def full_name(self) -> str:
        return ("" if not home().settings.https else "__Secure-" if self.admin_only else "__Host-") + self.name

    @property
    def path(self) -> str:
        return f"{home().settings.prefix}/admin" if self.admin_only else "/"

    def read(self) -> str:
        return request.cookies.get(self.full_name, "")

    def write(self, response: Response, value: str, max_age: int | None = None) -> Response:
        secure = home().settings.https
        response.set_cookie(
            self.full_name, value, max_age, path=self.path, secure=secure, httponly=True, samesite="Lax"
        )
        return response

    def delete(self, response: Response) -> Response:
        return self.write(response, "", max_age=0)


# The tokens of sign-ins, which are held on the server.
CUSTOMER = Cookie("shopdoor")
ADMIN = Cookie("shopdoor-admin", admin_only=True)


class Sessions(SecureCookieSessionInterface):
    """Flask's session, with one cookie for the admin's pages and another for the rest."""

    def __init__(self, key: bytes) -> None:
        # With no timestamp: Flask's own refuses a cookie from the future, as after a clock has stepped back.
        self._serializer = URLSafeSerializer(key, salt="session")

    def _cookie(self) -> Cookie:
        admin = request.path.startswith("/admin/")
        return Cookie("shopdoor-admin-forms" if admin else "shopdoor-forms", admin_only=admin)

    def get_cookie_name(self, app: Flask) -> str:
        return self._cookie().full_name

    def get_cookie_path(self, app: Flask) -> str:
        return self._cookie().path

    def get_signing_serializer(self, app: Flask) -> Any:
        return self._serializer
