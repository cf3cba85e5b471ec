"""The admin's pages about the whole shop, and who gets in: an admin's own tab, never a script on a shop page."""

from datetime import date, timedelta

from flask import Blueprint, abort, flash, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor import audit
from shopdoor.accounts import admins, signins
from shopdoor.errors import Problem
from shopdoor.monitoring import alerts, cards, reports, wording
from shopdoor.monitoring.outlook import Outlook
from shopdoor.monitoring.status import current_status
from shopdoor.outbox import counts, decisions, intents
from shopdoor.outbox.history import load_history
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
    return {"when": wording.Times(home().db.clock(), home().settings.zone), "wording": wording}


def number(name: str) -> int | None:
    value = request.values.get(name, type=int)
    return value if value and 0 < value < 10**15 else None


class AdminSignInForm(SignInForm):
    code = TextField()


class EnrolForm(PasswordForm):
    code, secret = TextField(), TextField()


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
    secret = admins.proposed_secret(form.secret.text)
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
        status = current_status(tx, settings)
        return render_template(
            "admin/overview.html",
            headcount=reports.headcount(tx),
            second_factor_lost=admins.lost_second_factor(tx, home().keys, g.admin.id),
            flow=status,
            alerts=alerts.alerts(tx, status),
            counts=counts.totals(tx, status.outstanding),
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
        decided = decisions.decide(tx, attempt_id, g.admin.id, send_again=decision == "resubmit")
        intent = intents.by_attempt(tx, attempt_id) or abort(404)
        then = Outlook(tx, home().settings).of(load_history(tx, intent))
    done = "Dismissed." if decision == "dismiss" else "You chose to send it again."
    flash(f"{done if decided else 'Nothing was left to decide.'} {then}")
    if request.args.get("back") == "customer" and intent.account_id:
        return redirect(url_for("admin.customer", account_id=intent.account_id))
    return redirect(url_for("admin.unknown"))


@pages.route("/audit", methods=["GET", "POST"])
def audit_trail() -> ResponseReturnValue:
    """The form is posted, and the customer turned into an account number, so that no address reaches a URL."""
    filters = {name: request.values.get(name, "").strip() for name in ("event", "account", "until", "admins")}
    account_id = number("account") or _account_named(request.form.get("account", "").strip())
    until = request.values.get("until", type=date.fromisoformat)
    problem, rows, older = None, list[audit.Entry](), False
    if filters["account"] and not account_id:
        problem = "No one customer has that whole address or id. For one who was erased, enter the account number."
    elif filters["until"] and not (until and 1970 < until.year < 9999):
        problem = "Enter a date like 2030-03-05."
    elif request.method == "POST":
        chosen = {name: value for name, value in (filters | {"account": account_id}).items() if value}
        return redirect(url_for("admin.audit_trail", **chosen))  # type: ignore[arg-type]
    else:
        end = reports.start_of(until + timedelta(1), home().settings.zone) if until else None
        with home().db.read() as tx:
            rows, older = reports.audit_page(
                tx,
                event=filters["event"],
                account_id=account_id,
                admins_only=bool(filters["admins"]),
                until=end,
                before_id=number("before"),
            )
    values = {"rows": rows, "older": older, "filters": filters, "problem": problem}
    return render_template("admin/audit.html", **values)


def _account_named(text: str) -> int | None:
    if not text:
        return None
    with home().db.write() as tx:
        found = reports.exactly(tx, text)
        account_id = found[0].id if len(found) == 1 else None
        audit.record(tx, audit.Event.searched, account_id, admin_id=g.admin.id)
    return account_id
