"""The admin's pages about the whole shop, and who gets in: an admin's own tab, never a script on a shop page."""

from base64 import b32encode
from datetime import date, timedelta
from typing import Any

from flask import Blueprint, abort, flash, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor import audit
from shopdoor.accounts import admins, signins
from shopdoor.accounts.rows import Account
from shopdoor.clock import Times
from shopdoor.errors import Problem
from shopdoor.monitoring import alerts, cards, reports
from shopdoor.outbox import attempts, intents, leases
from shopdoor.transports.contract import BOUNCES
from shopdoor.web import context
from shopdoor.web.context import home
from shopdoor.web.forms import Form, PasswordForm, SignInForm, TextField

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
    if token := context.ADMIN.read():
        session["csrf_token"] = home().keys.signin(f"forms {token}").hex()


@pages.before_request
def require_admin() -> Response | None:
    if request.endpoint == "admin.login":
        return None
    with home().db.read() as tx:
        g.admin = signins.admin_for(tx, home().keys, context.ADMIN.read())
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
    when = Times(home().db.clock(), home().settings.zone)
    return {"when": when, "Event": audit.Event, "bounces": BOUNCES, "reports": reports}


def number(name: str) -> int | None:
    value = request.values.get(name, type=int)
    return value if value and 0 < value < 10**15 else None


class AdminSignInForm(SignInForm):
    code = TextField()


class EnrolForm(PasswordForm):
    code = TextField()


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    form = AdminSignInForm()
    if form.validate_on_submit():
        guess = context.guess(form.email.address, form.password.text, "admin")
        if signin := admins.sign_in(home(), guess, form.code.text):
            context.trust_this_browser(form.email.address, "admin")
            if earlier := context.ADMIN.read():
                signins.sign_out(home(), earlier)
            return context.ADMIN.write(redirect(session.pop("wanted", url_for("admin.overview"))), signin)
        form.reject("password", "The address, the password or the code is not right.")
    return render_template("admin/login.html", form=form)


@pages.post("/logout")
def logout() -> Response:
    signins.sign_out(home(), context.ADMIN.read())
    return context.ADMIN.delete(redirect(url_for("admin.login")))


@pages.route("/second-factor", methods=["GET", "POST"])
def enrol() -> ResponseReturnValue:
    import segno  # most workers never draw a QR code

    with home().db.read() as tx:
        if admins.has_second_factor(tx, home().keys, g.admin.id):
            return render_template("admin/second-factor.html")
    form = EnrolForm()
    secret = b32encode(home().keys.signin(f"totp {context.ADMIN.read()}")).decode()  # the same at every reload
    if form.validate_on_submit() and (signin := _turn_on(form, secret)):
        flash("Your second factor is on, and your other browsers are signed out.")
        return context.ADMIN.write(redirect(url_for("admin.enrol")), signin)
    uri = admins.provisioning_uri(secret, g.admin.email, home().settings.shop_name)
    qr_code = segno.make(uri).svg_inline(omitsize=True, light="#fff")
    return render_template("admin/second-factor.html", form=form, secret=secret, qr_code=qr_code)


def _turn_on(form: EnrolForm, secret: str) -> str | None:
    guess = context.guess(g.admin.email, form.password.text, "admin")
    if not signins.check_password(home(), "admin", "second factor", guess):
        form.reject("password", "That is not your password.")
        return None
    try:
        with home().db.write() as tx:
            return admins.turn_on_second_factor(tx, home(), context.ADMIN.read(), secret, form.code.text)
    except Problem as problem:
        form.reject("code", str(problem))
        return None


@pages.get("/")
def overview() -> str:
    settings = home().settings
    with home().db.read() as tx:
        return render_template(
            "admin/overview.html",
            journeys=reports.journeys(tx),
            headcount=reports.headcount(tx),
            second_factor_lost=admins.lost_second_factor(tx, home().keys, g.admin.id),
            last_run_at=leases.last_seen(tx),
            alerts=alerts.alerts(tx, home()),
            counts=reports.totals(tx, home()),
            days=reports.recent_days(tx, settings.zone),
            kept_days=settings.attempt_retention_days,
        )


@pages.get("/unknown")
def unknown() -> str:
    page = number("page") or 1
    with home().db.read() as tx:
        mails, more = cards.of_unknowns(tx, home(), reports.PAGE, reports.PAGE * (page - 1))
    return render_template("admin/unknown.html", cards=mails, page=page, more=more)


@pages.post(f"/unknown/<{ID}:attempt_id>/<any(resubmit, dismiss):decision>")
def decide(attempt_id: int, decision: str) -> Response:
    with home().db.write() as tx:
        decided = attempts.decide(tx, attempt_id, g.admin.id, send_again=decision == "resubmit")
        [attempt] = attempts.select(tx, "id = :id", id=attempt_id) or abort(404)
        intent = intents.by_id(tx, attempt.intent_id)
        then = cards.next_for(tx, home(), intent.id)
    done = "Dismissed." if decision == "dismiss" else "You chose to send it again."
    flash(f"{done if decided else 'Nothing was left to decide.'} {then}")
    if request.args.get("back") == "customer" and intent.account_id:
        return redirect(url_for("admin.customer", account_id=intent.account_id))
    return redirect(url_for("admin.unknown"))


@pages.route("/audit", methods=["GET", "POST"])
def audit_trail() -> ResponseReturnValue:
    """The form is posted, and the customer turned into an account number, so that no address reaches a URL."""
    filters = {name: request.values.get(name, "").strip() for name in ("event", "account", "until", "admins")}
    account_id, until = number("account"), request.values.get("until", type=date.fromisoformat)
    if request.method == "POST" and filters["account"]:
        found = record_search(filters["account"])
        account_id = found[0].id if len(found) == 1 else reports.account_number(filters["account"])
    if filters["account"] and not account_id:
        problem = "No one customer has that whole address or id. For one who was erased, enter their number, like #12."
        return render_template("admin/audit.html", filters=filters, problem=problem)
    if filters["until"] and not (until and 1970 < until.year < 9999):
        return render_template("admin/audit.html", filters=filters, problem="Enter a date like 2030-03-05.")
    if request.method == "POST":
        chosen: dict[str, Any] = {name: value for name, value in (filters | {"account": account_id}).items() if value}
        return redirect(url_for("admin.audit_trail", **chosen))
    end = reports.start_of(until + timedelta(1), home().settings.zone) if until else None
    with home().db.read() as tx:
        rows = reports.audit_page(tx, filters["event"], account_id, bool(filters["admins"]), end, number("before"))
    return render_template("admin/audit.html", filters=filters, rows=rows[: reports.PAGE], older=rows[reports.PAGE :])


def record_search(text: str) -> list[Account]:
    """The one search behind the customer and audit pages. Return whom it names exactly."""
    with home().db.read() as tx:
        found = reports.named(tx, home(), text)
    with home().db.write() as tx:
        audit.record(tx, audit.Event.searched, found[0].id if len(found) == 1 else None, admin_id=g.admin.id)
    return found
