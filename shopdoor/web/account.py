"""Pages for a signed-in customer."""

from flask import Blueprint, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor.accounts import customers, passwords, requests, signins
from shopdoor.accounts.customers import erase_by_id
from shopdoor.audit import Event
from shopdoor.database import Tx
from shopdoor.languages import gettext as _
from shopdoor.web import context
from shopdoor.web.context import home, signed_in_account
from shopdoor.web.forms import ChangePasswordForm, Form, PasswordForm, SignInForm, sign_in_again, start_signin
from shopdoor.web.link import cancelled

pages = Blueprint("account", __name__)


class SignedOut(Exception):
    pass


@pages.before_request
def require_customer() -> None:
    g.customer = signed_in_account()
    if g.customer is None:
        raise SignedOut
    context.bind_forms_to(g.customer.id)
    if request.method != "POST":
        context.remember_return_address(request.args.get("next"))


@pages.errorhandler(SignedOut)
def to_sign_in(error: SignedOut) -> Response:
    if request.endpoint == "account.logout":
        return context.go_back(otherwise="visitor.login")
    if request.method == "POST":
        return _second_tap() or redirect(url_for("visitor.login"))
    if request.endpoint == "account.index":
        context.remember_arrival()
    elif request.endpoint:
        context.remember_return_address(url_for(request.endpoint, next=request.args.get("next")))
    return redirect(url_for("visitor.login"))


def _second_tap() -> Response | None:
    """The answer to a double tap, whose first half ended the sign-in or the password that its second half brings."""
    account_id = context.last_customer()
    with home().db.read() as tx:
        if request.endpoint == "account.delete_account" and customers.has_just(tx, account_id, Event.erased):
            return _deleted()
        changed = customers.has_just(tx, account_id, Event.password_changed)
        account = customers.by_id(tx, account_id)
    if request.endpoint == "account.change_password" and changed and account and (signin := sign_in_again(account)):
        return _password_changed(signin)
    return None


def _still_signed_in(tx: Tx) -> None:
    """A reset may have ended this sign-in while a password was being hashed."""
    if signins.customer_for(tx, home().keys, context.CUSTOMER.read()) is None:
        raise SignedOut


def _knows_password(form: Form, field: str) -> bool:
    if not form.validate_on_submit():
        return False
    guess = context.guess(g.customer.email, form[field].text)._replace(trusted_browser=True)
    if signins.check_password(home(), "customer", request.path, guess):
        return True
    with home().db.read() as tx:
        _still_signed_in(tx)
    form.reject(field, _("That is not your current password."))
    return False


def _signed_out(notice: str) -> Response:
    return context.CUSTOMER.delete(context.go_back(notice, otherwise="visitor.login"))


def _deleted() -> Response:
    return _signed_out(_("Your account is deleted."))


def _password_changed(signin: str) -> Response:
    return start_signin(context.go_back(_("Your password is changed, and your other devices are signed out.")), signin)


@pages.get("/")
def index() -> str:
    with home().db.read() as tx:
        pending = requests.pending_address(tx, home(), g.customer.id)
    return render_template("account.html", pending=pending)


@pages.route("/logout", methods=["GET", "POST"])
@pages.route("/logout-everywhere", methods=["GET", "POST"], endpoint="logout_everywhere")
def logout() -> ResponseReturnValue:
    form, everywhere = Form(), request.endpoint == "account.logout_everywhere"
    if not form.validate_on_submit():
        return render_template("logout.html", form=form, everywhere=everywhere)
    signins.sign_out(home(), context.CUSTOMER.read(), everywhere=everywhere)
    context.unbind_forms()
    return _signed_out(_("You are signed out on every device.") if everywhere else _("You are signed out."))


@pages.route("/change-password", methods=["GET", "POST"])
def change_password() -> ResponseReturnValue:
    form = ChangePasswordForm()
    if not (_knows_password(form, "current_password") and form.accepts_password(g.customer.email)):
        repeated = _second_tap() if form.current_password.errors else None
        return repeated or render_template("change-password.html", form=form)
    password_hash = passwords.hash_password(form.password.text)
    with home().db.write() as tx:
        _still_signed_in(tx)
        signin = customers.change_password(tx, home(), g.customer, password_hash, context.language())
    context.trust_this_browser(g.customer.email)
    return _password_changed(signin)


@pages.route("/change-address", methods=["GET", "POST"])
def change_address() -> ResponseReturnValue:
    form = SignInForm(email=context.address_to_offer())
    if _knows_password(form, "password"):
        if form.email.address.lower() != g.customer.email.lower():
            with home().db.write() as tx:
                _still_signed_in(tx)
                requests.request_address_change(tx, home(), g.customer.id, form.email.address, context.link_request())
            context.remember_asked("change-address", form.email.address)
            return redirect(url_for("visitor.check_mail"))
        form.reject("email", _("Enter an address other than your current one."))
    return render_template("change-address.html", form=form)


@pages.post("/change-address/resend")
def resend_address_change() -> Response:
    if Form().validate_on_submit():
        with home().db.write() as tx:
            if pending := requests.pending_address(tx, home(), g.customer.id):
                requests.request_address_change(tx, home(), g.customer.id, pending, context.link_request(resend=True))
                context.remember_asked("change-address", pending)
                return redirect(url_for("visitor.check_mail"))
    return redirect(url_for(".change_address"))


@pages.post("/change-address/cancel")
def cancel_address_change() -> Response:
    if Form().validate_on_submit():
        with home().db.write() as tx:
            requests.cancel_address_change(tx, g.customer.id)
            if customers.has_just(tx, g.customer.id, Event.move_cancelled):  # and not confirmed meanwhile
                return cancelled()
    return redirect(url_for(".index"))


@pages.route("/delete-account", methods=["GET", "POST"])
def delete_account() -> ResponseReturnValue:
    form = PasswordForm()
    if not _knows_password(form, "password"):
        return render_template("delete-account.html", form=form)
    erase_by_id(home(), g.customer.id)
    return _deleted()
