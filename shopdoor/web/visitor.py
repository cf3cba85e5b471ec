"""Pages for someone who is not signed in: asking for a link, typing its code, and signing in."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from shopdoor.accounts import limits, links, requests
from shopdoor.addresses import suggestion
from shopdoor.languages import gettext as _
from shopdoor.web import context, link
from shopdoor.web.context import home, signed_in_account
from shopdoor.web.forms import AddressForm, CodeForm, SignInForm, sign_in

_ASKING_PAGES = ("signup", "new-link", "forgot-password", "change-address")
_CAPS = {"hourly": 10, "daily": 6}  # an owner's check-mail.html from version 1.1 prints these

pages = Blueprint("visitor", __name__)
pages.url_defaults(context.pass_on_return_address)
pages.add_url_rule("/link", "link", link.page, methods=["GET", "POST"])


@pages.route("/signup", methods=["GET", "POST"], endpoint="signup")
@pages.route("/new-link", methods=["GET", "POST"], endpoint="new_link")
@pages.route("/forgot-password", methods=["GET", "POST"], endpoint="forgot_password")
def ask_for_link() -> ResponseReturnValue:
    """/new-link is a signup in other words, so it mails a link even if the account has been cleared away."""
    page, resend = request.path.removeprefix("/"), "resend" in request.form
    customer = signed_in_account() if page == "forgot-password" and request.method != "POST" else None
    form = AddressForm(email=context.address_to_offer() or (customer.email if customer else ""))
    if not form.validate_on_submit():
        return render_template(f"{page}.html", form=form)
    if not request.form.get("topic"):  # hidden from people, so only a bot fills it in
        details, signup = context.link_request(resend=resend or page == "new-link"), page != "forgot-password"
        with home().db.write() as tx:
            requests.request_link(tx, home(), form.email.address, context.client(), details, signup=signup)
    return context.to_check_mail(page, form.email.address, resend=resend)


@pages.route("/check-mail", methods=["GET", "POST"])
def check_mail() -> ResponseReturnValue:
    (page, email), customer = context.recall_asked(), signed_in_account()
    form = CodeForm(page=page, email=email)
    is_valid = form.validate_on_submit()
    if customer and not page and form.email.address.lower() in ("", customer.email.lower()):
        return context.go_back()  # the link was used in another tab
    if is_valid:
        moving = customer if form.page.text == "change-address" else None
        try:
            if token := links.token_for_code(home(), form.email.address, form.code.text, context.client(), moving):
                return redirect(url_for(".link", t=token))
            form.reject("code", _("That code is not right, or no longer works. Check the mail, or open its link."))
        except limits.TooMany:
            form.reject("code", _("Too many wrong codes were entered. Open the link in the mail: it still works."))
    if form.email.address and form.page.text in _ASKING_PAGES:
        page, email = form.page.text, form.email.address
    values = {"page": page, "email": email, "suggestion": suggestion(email), "caps": _CAPS}
    return render_template("check-mail.html", form=form if page else None, **values)


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method != "POST" and signed_in_account():
        return context.go_back()
    form = SignInForm(email=context.address_to_offer())
    if form.validate_on_submit():
        if sign_in(form.email.address, form.password.text):
            return context.go_back()
        form.reject("password", _("The email address or the password is not right."))
    return render_template("login.html", form=form)
