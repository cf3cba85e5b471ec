"""Pages for a signed-in customer."""

from flask import Blueprint, flash, g, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor.accounts import customers, passwords, requests, signins
from shopdoor.database import Tx
from shopdoor.operations.erasing import erase_promptly
from shopdoor.web import context, cookies
from shopdoor.web.context import home
from shopdoor.web.forms import ChangePasswordForm, Form, PasswordForm, SignInForm
from shopdoor.web.pages import see
from shopdoor.web.shop import signed_in_account
from shopdoor.web.visitor import accept_new_password, start_signin

pages = Blueprint("account", __name__)


class SignedOut(Exception):
    pass


@pages.before_request
def require_customer() -> None:
    g.customer = signed_in_account()
    if g.customer is None:
        raise SignedOut


@pages.errorhandler(SignedOut)
def to_sign_in(_: SignedOut) -> Response:
    if request.method != "POST":
        context.remember_return_address()
    return see("/login")


def _still_signed_in(tx: Tx) -> None:
    """A reset may have ended this sign-in while a password was being hashed."""
    if signins.customer_for(tx, home().keys, cookies.CUSTOMER.read(home().settings)) is None:
        raise SignedOut


def _knows_password(form: Form, field: str) -> bool:
    if not form.validate_on_submit():
        return False
    guess = context.guess(g.customer.email, form[field].text)._replace(familiar=True)
    if signins.check_password(home(), "customer", request.path, guess):
        return True
    form.reject(field, "That is not your current password.")
    return False


def _signed_out(notice: str) -> Response:
    flash(notice)
    return cookies.CUSTOMER.delete(home().settings, see("/login"))


@pages.get("/")
def index() -> str:
    return render_template("account.html")


@pages.route("/logout", methods=["GET", "POST"])
def logout() -> ResponseReturnValue:
    form = Form()
    if not form.validate_on_submit():
        return render_template("logout.html", form=form, everywhere=False)
    signins.sign_out(home(), cookies.CUSTOMER.read(home().settings))
    return _signed_out("You are signed out.")


@pages.route("/logout-everywhere", methods=["GET", "POST"])
def logout_everywhere() -> ResponseReturnValue:
    form = Form()
    if not form.validate_on_submit():
        return render_template("logout.html", form=form, everywhere=True)
    with home().db.write() as tx:
        customers.sign_out_everywhere(tx, g.customer.id)
    return _signed_out("You are signed out on every device.")


@pages.route("/change-password", methods=["GET", "POST"])
def change_password() -> ResponseReturnValue:
    form = ChangePasswordForm()
    if not (_knows_password(form, "current_password") and accept_new_password(form, g.customer.email)):
        return render_template("change-password.html", form=form)
    password_hash = passwords.hash_password(form.password.text)
    with home().db.write() as tx:
        _still_signed_in(tx)
        signin = customers.change_password(tx, home().keys, g.customer, password_hash)
    context.become_familiar(g.customer.email)
    flash("Your password is changed, and your other devices are signed out.")
    return start_signin(see("/"), signin)


@pages.route("/change-address", methods=["GET", "POST"])
def change_address() -> ResponseReturnValue:
    form = SignInForm()
    if _knows_password(form, "password"):
        if form.email.address.lower() != g.customer.email.lower():
            with home().db.write() as tx:
                _still_signed_in(tx)
                requests.request_move(tx, home(), g.customer.id, form.email.address)
            return cookies.remember_asked(home(), see("/check-mail"), "change-address", form.email.text.strip())
        form.reject("email", "Enter an address other than your current one.")
    return render_template("change-address.html", form=form)


@pages.route("/delete-account", methods=["GET", "POST"])
def delete_account() -> ResponseReturnValue:
    form = PasswordForm()
    if not _knows_password(form, "password"):
        return render_template("delete-account.html", form=form)
    erase_promptly(home(), g.customer.email)
    return _signed_out("Your account is deleted.")
