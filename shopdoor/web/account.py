"""Pages for a signed-in customer."""

from contextlib import suppress

from flask import Blueprint, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor import audit
from shopdoor.accounts import customers, limits, passwords, requests, signins
from shopdoor.audit import Event
from shopdoor.database import Tx
from shopdoor.languages import gettext as _
from shopdoor.web import context
from shopdoor.web.context import home
from shopdoor.web.forms import ChangePasswordForm, Form, PasswordForm, SignInForm, finish, finish_again, start_signin

pages = Blueprint("account", __name__)
pages.url_defaults(context.pass_on_return_address)
_ENDS_THE_SIGNIN = {
    "account.change_password": Event.password_changed,
    "account.delete_account": Event.erased,
    "account.logout_everywhere": Event.signed_out_everywhere,
}


class SignedOut(Exception):
    pass


@pages.before_request
def require_customer() -> None:
    g.customer = context.signed_in_account()
    if g.customer is None:
        raise SignedOut
    if (last := context.recall("customer")) != str(g.customer.id):
        if last:  # a form that is still open for another account then fails its CSRF check, and is shown afresh
            session.pop("csrf_token", None)
        context.remember("customer", str(g.customer.id))


@pages.errorhandler(SignedOut)
def to_sign_in(error: SignedOut) -> Response:
    if request.endpoint == "account.logout":
        return finish(Event.signed_out)
    event = _ENDS_THE_SIGNIN.get(request.endpoint or "")
    if event and (again := finish_again(event, int(context.recall("customer") or 0))):
        return again
    if request.method == "POST":
        context.notify(_("You were signed out, so nothing was done. Sign in and try again."))
    if request.endpoint and request.endpoint != "account.index":
        g.next = url_for(request.endpoint if request.path.count("/") == 1 else "account.index")  # the page of a button
    return redirect(url_for("visitor.login"))


def _still_signed_in(tx: Tx) -> None:
    """A reset may have ended this sign-in while a password was being hashed."""
    if signins.customer_for(tx, home().keys, context.CUSTOMER.read()) is None:
        raise SignedOut


def _knows_password(form: Form, field: str) -> bool:
    if not form.validate_on_submit():
        return False
    guess = context.guess(g.customer.email, form[field].text)._replace(known_browser=True)
    if signins.check_password(home(), "customer", request.path, guess):
        return True
    require_customer()  # the first half of a double click may have ended this sign-in meanwhile
    form.reject(field, _("That is not your current password."))
    return False


@pages.get("/")
def index(form: Form | None = None) -> str:
    return render_template("account.html", form=form, pending=context.pending_address(g.customer))


@pages.route("/logout", methods=["GET", "POST"])
@pages.route("/logout-everywhere", methods=["GET", "POST"], endpoint="logout_everywhere")
def logout() -> ResponseReturnValue:
    form, everywhere = Form(), request.endpoint == "account.logout_everywhere"
    if not form.validate_on_submit():
        return render_template("logout.html", form=form, everywhere=everywhere)
    signins.sign_out(home(), context.CUSTOMER.read(), everywhere=everywhere)
    return finish(Event.signed_out_everywhere if everywhere else Event.signed_out)


@pages.route("/change-password", methods=["GET", "POST"])
def change_password() -> ResponseReturnValue:
    form = ChangePasswordForm()
    if not (_knows_password(form, "current_password") and form.accepts_password(g.customer.email)):
        again = finish_again(Event.password_changed, g.customer.id) if form.current_password.errors else None
        return again or render_template("change-password.html", form=form, pending=context.pending_address(g.customer))
    password_hash = passwords.hash_password(form.password.text)
    with home().db.write() as tx:
        _still_signed_in(tx)
        signin = customers.change_password(tx, home(), g.customer, password_hash, g.language)
    start_signin(signin, g.customer.email)
    return finish(Event.password_changed)


@pages.route("/change-address", methods=["GET", "POST"])
def change_address() -> ResponseReturnValue:
    form = SignInForm(email=context.address_to_offer())
    if _knows_password(form, "password"):
        if form.email.address.lower() == g.customer.email.lower():
            form.reject("email", _("Enter an email address other than your current one."))
        else:
            with suppress(limits.TooMany):
                return _ask_for_link(form.email.address)
            form.reject("email", _("You have asked for too many new email addresses. Try again in a day."))
    return render_template("change-address.html", form=form)


def _ask_for_link(new_email: str, *, resend: bool = False) -> Response:
    with home().db.write() as tx:
        _still_signed_in(tx)
        requests.request_address_change(tx, home(), g.customer.id, new_email, context.link_request(resend=resend))
    return context.to_check_mail("change-address", new_email, resend=resend)


@pages.post("/change-address/resend")
def resend_address_change() -> ResponseReturnValue:
    if not (form := Form()).validate_on_submit():
        return index(form)
    pending = context.pending_address(g.customer)
    return _ask_for_link(pending, resend=True) if pending else redirect(url_for(".change_address"))


@pages.post("/change-address/cancel")
def cancel_address_change() -> ResponseReturnValue:
    if not (form := Form()).validate_on_submit():
        return index(form)
    with home().db.write() as tx:
        requests.cancel_address_change(tx, g.customer.id)
        latest = audit.latest(tx, g.customer.id, {Event.moved, Event.move_asked})
    g.next = url_for(".index")
    return finish(Event.moved if latest and latest[0].event == "moved" else Event.move_cancelled)  # it may be too late


@pages.route("/delete-account", methods=["GET", "POST"])
def delete_account() -> ResponseReturnValue:
    form = PasswordForm()
    if not _knows_password(form, "password"):
        return render_template("delete-account.html", form=form)
    customers.erase_by_id(home(), g.customer.id)
    return finish(Event.erased)
