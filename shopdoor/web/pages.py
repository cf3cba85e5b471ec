"""Two kinds of answer that many views give."""

from flask import current_app, render_template, request, session
from flask_wtf.csrf import generate_csrf
from werkzeug import Response

from shopdoor.web.context import home
from shopdoor.web.forms import Form

_TOKEN_GOES_HERE = "\0csrf\0"


def see(path: str) -> Response:
    """Redirect to one of Shopdoor's own pages."""
    response: Response = current_app.response_class(status=302, headers={"Location": home().settings.prefix + path})
    return response


def blank_form(template: str, form_class: type[Form]) -> str:
    """An empty form differs between visitors only in its CSRF token, so each worker renders it once."""
    if request.query_string or "_flashes" in session:
        return render_template(template, form=form_class())
    rendered: dict[str, str] = current_app.extensions.setdefault("shopdoor.blank_forms", {})
    token: str = generate_csrf()
    if template not in rendered:
        rendered[template] = render_template(template, form=form_class()).replace(token, _TOKEN_GOES_HERE)
    return rendered[template].replace(_TOKEN_GOES_HERE, token)
