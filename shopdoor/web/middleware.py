"""What holds for every request and response, whatever server or proxy is in front."""

import io
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from shopdoor.settings import Settings

LARGEST_BODY = 16 * 1024


class Middleware:
    def __init__(self, app: WSGIApplication, settings: Settings) -> None:
        self._app, self._prefix = app, settings.prefix
        scheme, _, host = settings.origin.partition("://")
        self._location = {"wsgi.url_scheme": scheme, "HTTP_HOST": host, "SCRIPT_NAME": settings.prefix}
        # No form-action: browsers apply it to every redirect after a sign-in, such as one to a payment provider.
        self._headers = [
            (
                "Content-Security-Policy",
                "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; font-src 'self'; "
                "base-uri 'none'; frame-ancestors 'none'",
            ),
            ("Referrer-Policy", "strict-origin"),  # a link's token must not travel on as a referrer
            ("X-Content-Type-Options", "nosniff"),
            *([("Strict-Transport-Security", "max-age=31536000")] if settings.https else []),
        ]
        self._private_headers = [*self._headers, ("Cache-Control", "no-store")]

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # BASE_URL alone says where the app is. A proxy or a mount may or may not have taken the prefix off.
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        if f"{path}/".startswith(f"{self._prefix}/"):
            path = path[len(self._prefix) :]
        environ = {**environ, **self._location, "PATH_INFO": path or "/"}
        if "HTTP_TRANSFER_ENCODING" in environ and environ.get("wsgi.input_terminated"):
            # With no stated length, Flask would cut a large body short instead of refusing it.
            body = environ["wsgi.input"].read(LARGEST_BODY + 1)
            del environ["HTTP_TRANSFER_ENCODING"]
            environ |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        added = self._headers if path.startswith("/static/") else self._private_headers

        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None, /) -> Any:
            return start_response(status, headers + added, exc_info)

        return self._app(environ, start)
