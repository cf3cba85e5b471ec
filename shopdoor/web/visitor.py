"""Pages for someone who is not signed in: asking for a link, and signing in."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from shopdoor.accounts import requests
from shopdoor.addresses import suggestion
from shopdoor.languages import gettext as _
from shopdoor.outbox.plan import DAILY, HOURLY
from shopdoor.web import context, link
from shopdoor.web.context import home
from shopdoor.web.forms import AddressForm, SignInForm, sign_in

pages = Blueprint("visitor", __name__)
pages.url_defaults(context.pass_on_return_address)
pages.add_url_rule("/link", "link", link.page, methods=["GET", "POST"])


@pages.route("/signup", methods=["GET", "POST"], endpoint="signup")
@pages.route("/new-link", methods=["GET", "POST"], endpoint="new_link")
@pages.route("/forgot-password", methods=["GET", "POST"], endpoint="forgot_password")
def ask_for_link() -> ResponseReturnValue:
    """/new-link is a signup in other words, so it mails a link even if the account has been cleared away."""
    page = request.path.removeprefix("/")
    form = AddressForm(email=context.address_to_offer())
    if not form.validate_on_submit():
        return render_template(f"{page}.html", form=form)
    if not request.form.get("topic"):  # hidden from people, so only a bot fills it in
        details, signup = context.link_request(resend="resend" in request.form), page != "forgot-password"
        with home().db.write() as tx:
            requests.request_link(tx, home(), form.email.address, context.client(), details, signup=signup)
    return context.to_check_mail(page, form.email.address)


@pages.get("/check-mail")
def check_mail() -> str:
    page, email = context.recall_asked()
    caps = {"hourly": HOURLY, "daily": DAILY}
    return render_template("check-mail.html", page=page, email=email, suggestion=suggestion(email), caps=caps)


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method != "POST" and context.signed_in_account():
        return context.go_back()
    form = SignInForm()
    if form.validate_on_submit():
        if sign_in(form.email.address, form.password.text):
            return context.go_back()
        form.reject("password", _("The address or the password is not right."))
    return render_template("login.html", form=form)
