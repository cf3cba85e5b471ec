"""The forms, their errors in a visitor's words, and what follows when one succeeds."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

from flask import after_this_request, current_app, g, request, url_for
from flask_wtf import FlaskForm
from flask_wtf.csrf import validate_csrf
from werkzeug import Response
from wtforms import Field, StringField, ValidationError

from shopdoor import audit
from shopdoor.accounts import customers, limits, passwords, signins
from shopdoor.addresses import clean_address, unwrap
from shopdoor.audit import Event
from shopdoor.clock import MINUTE, SECOND
from shopdoor.errors import Problem
from shopdoor.keys import CODE_DIGITS
from shopdoor.languages import gettext as _
from shopdoor.web import context
from shopdoor.web.context import home


class Form(FlaskForm):  # type: ignore[misc]
    """On its own, a button with a CSRF token."""

    class Meta:
        csrf = False  # Flask-WTF's own field would sign a token even for a post that shows no page

    csrf_token = StringField()

    def __init__(self, **values: str) -> None:
        # Flask-WTF would also take JSON and uploads, whose values need not be text.
        super().__init__(request.form if request.method == "POST" else None, **values)

    def validate_csrf_token(self, field: Field) -> None:
        if current_app.config.get("WTF_CSRF_ENABLED", True):
            validate_csrf(field.data)

    def problems(self) -> dict[str, str]:
        stale = _("This page was open too long, or cookies are off. Check the form and send it again.")
        return {name: stale if name == "csrf_token" else errors[0] for name, errors in self.errors.items()}

    def reject(self, field: str, message: str) -> None:
        self[field].errors = [message]


class TextField(StringField):
    @property
    def text(self) -> str:
        return self.data or ""


class AddressField(TextField):
    """`text` stays as typed, to be shown again; `address` is the clean form."""

    address = ""

    def pre_validate(self, form: Any) -> None:
        try:
            self.address = clean_address(unwrap(self.text))
        except Problem as problem:
            raise ValidationError(str(problem)) from None


class PasswordField(TextField):
    def pre_validate(self, form: Any) -> None:
        if not self.data:
            raise ValidationError(_("Enter your password."))


class AddressForm(Form):
    email = AddressField()


class CodeForm(AddressForm):
    """It names its own request, since another tab may have made a later one."""

    page = TextField()
    code = TextField(filters=[lambda typed: re.sub("[^0-9]", "", unicodedata.normalize("NFKC", typed or ""))])

    def validate_code(self, field: TextField) -> None:
        if len(field.text) != CODE_DIGITS:
            raise ValidationError(_("Enter the 8 digits from the mail."))


class PasswordForm(Form):
    password = PasswordField()


class SignInForm(AddressForm, PasswordForm):
    pass


class NewPasswordForm(Form):
    password = TextField()

    def accepts_password(self, email: str) -> bool:
        try:
            passwords.check_new_password(self.password.text, home().settings, email)
        except Problem as problem:
            self.reject("password", str(problem))
            return False
        return True


class ChangePasswordForm(NewPasswordForm):
    current_password = PasswordField()


def sign_in(email: str, password: str) -> str | None:
    if token := signins.sign_in(home(), context.guess(email, password)):
        start_signin(token, email)
    return token


def start_signin(token: str, email: str) -> None:
    if earlier := context.CUSTOMER.read():
        signins.sign_out(home(), earlier)
    context.trust_this_browser(email)
    after_this_request(lambda response: context.CUSTOMER.write(response, token, signins.CUSTOMER_LIFETIME // SECOND))


def finish(event: Event) -> Response:
    """The answer to a form that has done its work."""
    notice, word = {
        Event.password_changed: (_("Your password is changed, and your other devices are signed out."), "password"),
        Event.moved: (_("Your email address is changed. Use the new one to sign in."), "email"),
        Event.move_cancelled: (_("The change of email address is cancelled."), "back"),
        Event.signed_out: (_("You are signed out."), "back"),
        Event.signed_out_everywhere: (_("You are signed out on every device."), "back"),
        Event.erased: (_("Your account is deleted."), "deleted"),
    }.get(Event.password_changed if event is Event.password_reset else event, ("", "back"))
    if event is Event.move_cancelled:
        g.next = url_for("account.index")
    if event in (Event.signed_out, Event.signed_out_everywhere, Event.erased):
        return context.CUSTOMER.delete(context.go_back(notice, word, otherwise="visitor.login"))
    return context.go_back(notice, word)


def finish_again(event: Event, account_id: int | None) -> Response | None:
    """After a double click, the browser drops the first answer and its cookies.

    So a form that is sent again within a minute gets the same answer, and a password in it is an ordinary sign-in.
    """
    with home().db.read() as tx:
        is_done, account = audit.latest(tx, account_id, {event}, since=tx.now - MINUTE), customers.by_id(tx, account_id)
    if not (is_done and Form().validate_on_submit()):
        return None
    password = None if event is Event.move_cancelled else request.form.get("password")
    with suppress(limits.TooMany):
        if account is None or password is None or sign_in(account.email, password):
            return finish(event)
    return None
