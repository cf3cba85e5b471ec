"""The forms, and their errors in a visitor's words."""

from typing import Any

from flask import request
from flask_wtf import FlaskForm
from flask_wtf.csrf import validate_csrf
from wtforms import Field, StringField, ValidationError
from wtforms.csrf.core import CSRF

from shopdoor.accounts import passwords
from shopdoor.addresses import clean_address
from shopdoor.errors import Problem
from shopdoor.languages import gettext as _
from shopdoor.web.context import home
from shopdoor.web.typing_help import unwrap


class _CheckOnly(CSRF):
    """Flask-WTF's check. Its own class also signs a token for every form, where the templates call csrf_token()."""

    def generate_csrf_token(self, csrf_token_field: Field) -> str:
        return ""

    def validate_csrf_token(self, form: Any, field: Field) -> None:
        validate_csrf(field.data)


class Form(FlaskForm):  # type: ignore[misc]
    """On its own, a button with a CSRF token."""

    class Meta:
        csrf_class = _CheckOnly

    def __init__(self, **values: str) -> None:
        # Flask-WTF would also take JSON and uploads, whose values need not be text.
        super().__init__(request.form if request.method == "POST" else None, **values)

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


def _given(form: Form, field: Field) -> None:
    if not field.data:
        raise ValidationError(_("Enter your password."))


class AddressForm(Form):
    email = AddressField()


class LinkRequestForm(AddressForm):
    topic = TextField()  # hidden from people, so only a bot fills it in
    resend = TextField()


class PasswordForm(Form):
    password = TextField(validators=[_given])


class SignInForm(AddressForm, PasswordForm):
    pass


class NewPasswordForm(Form):
    """The view applies the rules, once the post has been counted against the client's limit."""

    password = TextField()

    def accepts_password(self, email: str) -> bool:
        try:
            passwords.check_new_password(self.password.text, home().settings, email)
        except Problem as problem:
            self.reject("password", str(problem))
            return False
        return True


class ChangePasswordForm(NewPasswordForm):
    current_password = TextField(validators=[_given])
