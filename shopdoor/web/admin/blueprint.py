"""What holds for every admin page: only an admin's own browser tab gets in, never a script on a shop page."""

from flask import Blueprint, flash, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor.accounts import signins
from shopdoor.monitoring import wording
from shopdoor.web import cookies
from shopdoor.web.context import home
from shopdoor.web.forms import Form

pages = Blueprint("admin", __name__, url_prefix="/admin")
ID = "int(max=9000000000000000000)"


@pages.before_request
def refuse_scripts() -> ResponseReturnValue | None:
    """The shop shares our origin, so its scripts' fetches and frames carry the admin's cookie. The browser tells."""
    for_a_worker = "Service-Worker-Navigation-Preload" in request.headers  # otherwise just like a tab's request
    if for_a_worker or request.headers.get("Sec-Fetch-Dest", "document") != "document":
        return render_template("admin/refused.html"), 403
    return None


@pages.after_request
def cut_off_opener(response: Response) -> Response:
    """A page keeps its hold on a window that it opens only if both policies match its own. Django sends the first."""
    response.headers["Cross-Origin-Opener-Policy"] = "same-origin"
    response.headers["Cross-Origin-Embedder-Policy"] = "require-corp"
    return response


@pages.before_request
def bind_forms_to_signin() -> None:
    """A script can plant a session cookie whose CSRF token it knows. It cannot know one made from the sign-in."""
    if token := cookies.ADMIN.read():
        session["csrf_token"] = home().keys.signin(f"forms {token}").hex()


@pages.before_request
def require_admin() -> Response | None:
    if request.endpoint == "admin.login":
        return None
    with home().db.read() as tx:
        g.admin = signins.admin_for(tx, home().keys, cookies.ADMIN.read())
    if g.admin is None:
        if request.method == "GET" and len(request.full_path) < 1000:
            session["wanted"] = request.script_root + request.full_path.rstrip("?")
        return redirect(url_for("admin.login"))
    if request.method == "POST" and not Form().validate():
        flash("That page was open too long, so nothing was done. Try again.")
        return redirect(url_for("admin.overview"))
    return None


@pages.context_processor
def words() -> dict[str, object]:
    return {"when": wording.Times(home().db.clock(), home().settings.zone), "wording": wording}


def number(name: str) -> int | None:
    value = request.values.get(name, type=int)
    return value if value and 0 < value < 10**15 else None
