"""Pages for a signed-in customer."""

from flask import Blueprint, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor.accounts import customers, passwords, requests, signins
from shopdoor.data.erasing import erase
from shopdoor.database import Tx
from shopdoor.web import context, cookies
from shopdoor.web.context import home
from shopdoor.web.forms import ChangePasswordForm, Form, PasswordForm, SignInForm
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
    if request.method != "POST":
        context.remember_return_address(request.args.get("next"))


@pages.errorhandler(SignedOut)
def to_sign_in(_: SignedOut) -> Response:
    if request.endpoint == "account.logout":
        return context.go_back(otherwise="visitor.login")
    if request.endpoint == "account.index":
        context.remember_arrival()
    elif request.endpoint:
        context.remember_return_address(url_for(request.endpoint, next=request.values.get("next")))
    return redirect(url_for("visitor.login"))


def _still_signed_in(tx: Tx) -> None:
    """A reset may have ended this sign-in while a password was being hashed."""
    if signins.customer_for(tx, home().keys, cookies.CUSTOMER.read()) is None:
        raise SignedOut


def _knows_password(form: Form, field: str) -> bool:
    if not form.validate_on_submit():
        return False
    guess = context.guess(g.customer.email, form[field].text)._replace(trusted_browser=True)
    if signins.check_password(home(), "customer", request.path, guess):
        return True
    form.reject(field, "That is not your current password.")
    return False


def _signed_out(notice: str) -> Response:
    return cookies.CUSTOMER.delete(context.go_back(notice, otherwise="visitor.login"))


@pages.get("/")
def index() -> str:
    return render_template("account.html")


@pages.route("/logout", methods=["GET", "POST"])
@pages.route("/logout-everywhere", methods=["GET", "POST"], endpoint="logout_everywhere")
def logout() -> ResponseReturnValue:
    form, everywhere = Form(), request.endpoint == "account.logout_everywhere"
    if not form.validate_on_submit():
        return render_template("logout.html", form=form, everywhere=everywhere)
    signins.sign_out(home(), cookies.CUSTOMER.read(), everywhere=everywhere)
    return _signed_out("You are signed out on every device." if everywhere else "You are signed out.")


@pages.route("/change-password", methods=["GET", "POST"])
def change_password() -> ResponseReturnValue:
    form = ChangePasswordForm()
    if not (_knows_password(form, "current_password") and accept_new_password(form, g.customer.email)):
        return render_template("change-password.html", form=form)
    password_hash = passwords.hash_password(form.password.text)
    with home().db.write() as tx:
        _still_signed_in(tx)
        signin = customers.change_password(tx, home(), g.customer, password_hash)
    context.trust_this_browser(g.customer.email)
    return start_signin(context.go_back("Your password is changed, and your other devices are signed out."), signin)


@pages.route("/change-address", methods=["GET", "POST"])
def change_address() -> ResponseReturnValue:
    form = SignInForm()
    if _knows_password(form, "password"):
        if form.email.address.lower() != g.customer.email.lower():
            with home().db.write() as tx:
                _still_signed_in(tx)
                requests.request_address_change(tx, home(), g.customer.id, form.email.address)
            context.remember_asked("change-address", form.email.text.strip())
            return redirect(url_for("visitor.check_mail"))
        form.reject("email", "Enter an address other than your current one.")
    return render_template("change-address.html", form=form)


@pages.route("/delete-account", methods=["GET", "POST"])
def delete_account() -> ResponseReturnValue:
    form = PasswordForm()
    if not _knows_password(form, "password"):
        return render_template("delete-account.html", form=form)
    erase(home(), g.customer.id)
    return _signed_out("Your account is deleted.")
