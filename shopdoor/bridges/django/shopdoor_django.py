"""Shopdoor keeps the customers' passwords and addresses, and Django keeps the staff's.

End the shop's settings with these two lines. This file holds SHOP_KEY, so keep it private.

    import shopdoor_django
    shopdoor_django.configure(globals())

Whichever view asks, a customer's password is checked by Shopdoor, their session lasts only while Shopdoor confirms it,
and nothing else may change their password or address. VIEWS only spares them forms that would end in a refusal.

The settings import this file, so it imports no model at the top.
"""

import csv
import inspect
import json
import logging
import re
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, partial
from http.client import HTTPConnection, HTTPException
from itertools import count, islice
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

from asgiref.sync import sync_to_async
from django.apps import AppConfig, apps
from django.conf import global_settings, settings
from django.contrib import auth, messages
from django.contrib.auth import hashers
from django.core import checks
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError, connection, transaction
from django.db.models import F, signals
from django.dispatch import Signal
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.shortcuts import resolve_url
from django.template import engines
from django.template.response import TemplateResponse
from django.urls import URLResolver, get_resolver
from django.utils.cache import add_never_cache_headers
from django.utils.functional import lazy
from django.utils.html import format_html
from django.utils.module_loading import import_string
from django.utils.translation import get_language
from django.views.decorators.debug import sensitive_variables

SETTINGS = json.loads("{}")

BACKEND, MIDDLEWARE = "shopdoor_django.ShopdoorBackend", "shopdoor_django.ShopdoorMiddleware"
GRACE = 15 * 60  # seconds for which a confirmed customer stays signed in while Shopdoor does not answer
PAGE_TIMEOUT, POST_TIMEOUT = 0.8, 10  # seconds

# Shopdoor's page for each of the shop's views, by URL name or by package and class. SHOPDOOR_VIEWS goes on top.
VIEWS = {
    "signup": "signup",
    "register": "signup",
    "django_registration_register": "signup",
    "allauth.SignupView": "signup",
    "oscar.AccountRegistrationView": "signup",
    "admin_password_reset": None,
    "password_reset": "forgot-password",
    "django.PasswordResetView": "forgot-password",
    "allauth.PasswordResetView": "forgot-password",
    "allauth.RequestPasswordResetView": "forgot-password",
    "password_change": "change-password",
    "django.PasswordChangeView": "change-password",
    "allauth.PasswordChangeView": "change-password",
    "allauth.ChangePasswordView": "change-password",
    "oscar.ChangePasswordView": "change-password",
    "email_change": "change-address",
    "allauth.EmailView": "change-address",
    "allauth.RequestLoginCodeView": "refuse",
}
# Without the backend, the shop's own forms do not know every customer.
LOGIN_VIEWS = dict.fromkeys(["login", "signin", "account_login", "django.LoginView"], "login")
LAYOUTS = {"oscar": "oscar/layout.html", "allauth": "allauth/layouts/base.html"}

UNAVAILABLE = "Customer accounts are not available just now. Try again in a minute."
NO_ACCOUNT = "The shop cannot open an account for this email address. If you work here, use the staff login."
PASSWORD_ONLY = "This way of signing in is not available. Sign in on the website with your email address and password."
ON_ACCOUNT_PAGES = "Nothing was saved. Customers choose their own password and email address, on the account pages."
NOTICES = {
    "password": "Your password has been changed.",
    "email": "Your email address has been changed.",
    "deleted": "Your account has been deleted.",
}

User = Any  # the shop's own model
Customer = dict[str, Any]  # as Shopdoor describes one

customer_erased = Signal()  # user, email: sent before the user loses their name and address
address_changed = Signal()  # user, old_email, email

log = logging.getLogger("shopdoor")


def _translate(phrase: str) -> str:
    language = (get_language() or "").partition("-")[0]
    return str(SETTINGS["phrases"].get(language, {}).get(phrase, phrase))


translate = lazy(_translate, str)  # the language may be chosen by later middleware


class Refused(ValidationError):
    """A form shows this as its error. From anywhere else, the middleware makes a page of it."""

    def __init__(self, reason: str, status: int = 403, page: str = "", email: str = "") -> None:
        super().__init__(translate(reason), code="shopdoor")
        self.status, self.page, self.email = status, page, email


@dataclass
class Visit:
    """The request in hand, for the password checks and model signals that Django gives none."""

    request: HttpRequest
    session: object  # the browser's: an API may put another in the request
    customer: Customer | None = None  # who is signed in to Shopdoor
    refusal: Refused | None = None  # why they are a guest in the shop
    set_cookies: list[str] = field(default_factory=list)
    basket: dict[str, Any] = field(default_factory=dict)  # to put back once the view has logged them out

    def proves(self, user: User) -> bool:
        return bool(self.customer and self.customer["id"] == customer_id(user))


current_visit: ContextVar[Visit | None] = ContextVar("current_visit", default=None)
bridge_is_writing = ContextVar("bridge_is_writing", default=False)


def notify(level: int, phrase: str) -> None:
    if visit := current_visit.get():
        messages.add_message(visit.request, level, _translate(phrase), fail_silently=True)


# Asking Shopdoor


@sensitive_variables()
def call(method: str, path: str, *expected: int, cookie: str = "", **form: str) -> tuple[int, Any]:
    """The status and the JSON answer. Silence and any status but 200 and the expected ones raise Refused."""
    headers = {"Authorization": f"Bearer {SETTINGS['key']}", "Content-Type": "application/x-www-form-urlencoded"}
    visit = current_visit.get()
    if method == "GET":  # with nothing else from the visitor, who could make the call fail and so win the grace
        headers["Cookie"] = f"{SETTINGS['cookie']}={cookie}"
    elif visit:
        cookies = (f"{name}={value}" for name, value in visit.request.COOKIES.items())
        headers["Cookie"] = "; ".join(each for each in cookies if re.fullmatch("(__Host-)?shopdoor[!-:<-~]+", each))
        hops = map(visit.request.META.get, ["HTTP_X_FORWARDED_FOR", "REMOTE_ADDR"])
        headers["X-Forwarded-For"] = ", ".join(filter(None, hops))
    timeout = PAGE_TIMEOUT if method == "GET" else POST_TIMEOUT
    try:
        with closing(HTTPConnection(SETTINGS["api_host"], timeout=timeout)) as shopdoor:
            shopdoor.request(method, SETTINGS["api_path"] + path, urlencode(form) or None, headers)
            answer = shopdoor.getresponse()
            if answer.status not in (200, *expected):
                raise HTTPException(f"status {answer.status}")
            if visit:
                visit.set_cookies += answer.headers.get_all("Set-Cookie", [])
            return answer.status, json.load(answer)
    except (OSError, HTTPException, ValueError) as error:
        log.warning("Shopdoor: %s %s: %s", method, path.partition("?")[0], error)
        raise Refused(UNAVAILABLE, 503) from None


def signed_in_customer(request: HttpRequest) -> Customer | None:
    cookie = request.COOKIES.get(SETTINGS["cookie"], "")
    if not re.fullmatch(r"\w{1,100}", cookie, re.ASCII):
        return None
    status, customer = call("GET", "/session", 401, cookie=cookie)
    return customer if status == 200 else None


@sensitive_variables()
def user_with_password(email: str, password: str) -> User | None:
    """A right password also signs the browser in to Shopdoor, unless it is already signed in as that customer."""
    visit = current_visit.get()
    again = visit and visit.customer and same_address(visit.customer["email"], email)
    signs_in = visit and visit.request.session is visit.session and not again
    path = "/session" if signs_in else "/check-password"
    status, customer = call("POST", path, 403, 429, email=email, password=password)
    if status == 429:
        raise Refused("Too many attempts. Try again later.", 429)
    if status == 403:
        return None
    if visit and signs_in:
        visit.customer = customer
    return user_for(customer)


def invite(email: str) -> None:
    """Shopdoor mails a link with which to choose a password."""
    call("POST", "/customers", 202, email=email, lang=get_language() or "")


def page_url(page: str, back: str, email: str = "") -> str:
    query = {"next": SETTINGS["shop"] + back if back.startswith("/") else back, "email": email, "lang": get_language()}
    return f"{SETTINGS['pages']}/{page}?{urlencode({name: value for name, value in query.items() if value})}"


# The bridge's tables


@cache
def create_tables() -> None:
    tables = {
        "shopdoor_link": "id varchar(24) PRIMARY KEY, user_pk varchar(64) NOT NULL UNIQUE",
        "shopdoor_disabled": "id varchar(24) PRIMARY KEY",  # whose user is inactive because Shopdoor said so
        "shopdoor_cursor": "id integer PRIMARY KEY, position varchar(64) NOT NULL",
    }
    for name in tables.keys() - connection.introspection.table_names():
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE TABLE IF NOT EXISTS {name} ({tables[name]})")


def sql(statement: str, *values: str | int) -> str | None:
    """The first value that it selects."""
    create_tables()
    with connection.cursor() as cursor:
        cursor.execute(statement, values)
        row = cursor.fetchone() if cursor.description else None
    return row[0] if row else None


def customer_id(user: User) -> str | None:
    return sql("SELECT id FROM shopdoor_link WHERE user_pk = %s", str(user.pk))


def link(user: User, customer: Customer) -> None:
    with suppress(IntegrityError), transaction.atomic():  # another process was first
        sql("DELETE FROM shopdoor_link WHERE id = %s OR user_pk = %s", customer["id"], str(user.pk))
        sql("INSERT INTO shopdoor_link VALUES (%s, %s)", customer["id"], str(user.pk))


CURSOR, HANDED_BACK = 1, 2  # the rows of shopdoor_cursor


def recall(row: int) -> str:
    return sql("SELECT position FROM shopdoor_cursor WHERE id = %s", row) or ""


def remember(row: int, value: str) -> None:
    with suppress(IntegrityError), transaction.atomic():  # another process was first
        sql("DELETE FROM shopdoor_cursor WHERE id = %s", row)
        sql("INSERT INTO shopdoor_cursor VALUES (%s, %s)", row, value)


# Which user a customer is


def user_model() -> Any:
    return auth.get_user_model()


def users() -> Any:
    return user_model()._default_manager


def email_field() -> str:
    return str(user_model().get_email_field_name())


def name_fields() -> set[str]:
    """The user names, apart from the address."""
    fields = {each.name for each in user_model()._meta.fields}
    return {user_model().USERNAME_FIELD, "username"} & fields - {email_field()}


def email_of(user: User) -> str:
    return getattr(user, email_field()) or ""


def same_address(one: str, other: str) -> bool:
    return one.encode().lower() == other.encode().lower()  # ASCII case only: databases fold more than that


def holders_of(email: str) -> list[User]:
    found = users().filter(**{f"{email_field()}__iexact": email})
    return [user for user in found if email and same_address(email_of(user), email)]


def users_called(name: str) -> list[User]:
    name = name.replace("\0", "")  # PostgreSQL refuses it
    return holders_of(name) or list(users().filter(**{f"{user_model().USERNAME_FIELD}__iexact": name}))


def is_staff(user: User) -> bool:
    return getattr(user, "is_staff", False) or getattr(user, "is_superuser", False)


def external_id(user: User) -> str:
    """The time of joining keeps another system's ids from passing for ours."""
    return f"{user.pk}@{user.date_joined:%Y%m%d%H%M%S}" if hasattr(user, "date_joined") else f"{user.pk}@django"


def find_user(pk: str | None) -> User | None:
    try:
        return users().filter(pk=pk).first()
    except (ValueError, OverflowError, ValidationError):  # another system's kind of id
        return None


def known_user(customer: Customer) -> User | None:
    """The user that is linked to this customer, or that they were imported from."""
    if user := find_user(sql("SELECT user_pk FROM shopdoor_link WHERE id = %s", customer["id"])):
        return None if is_staff(user) else user
    given = customer["external_id"] or ""
    user = find_user(given.rpartition("@")[0] or given)
    if not user or is_staff(user) or customer_id(user):
        return None
    has_address = customer["email"] and same_address(email_of(user), customer["email"])
    if given != external_id(user) and not (given == str(user.pk) and has_address):
        return None
    link(user, customer)
    return user


def existing_user(customer: Customer, caught_up: bool) -> User | None:
    """Until the shop has caught up with the changes, an address might still be with someone who has given it up."""
    if user := known_user(customer):
        return user
    if not (holders := holders_of(customer["email"])):
        return None
    if len(holders) > 1 or is_staff(holders[0]):
        raise Refused(NO_ACCOUNT)
    if not customer["email_verified"]:
        reason = "Confirm your email address first, by resetting your password."
        raise Refused(reason, page="forgot-password", email=customer["email"])
    if not caught_up:
        raise Refused(UNAVAILABLE, 503)
    link(holders[0], customer)
    return holders[0]


def create_user(customer: Customer) -> User:
    model, name = user_model(), f"customer-{customer['id']}"
    wanted = {model.USERNAME_FIELD, *model.REQUIRED_FIELDS, *inspect.signature(users().create_user).parameters}
    fields = {each: model._meta.get_field(each).get_default() for each in model.REQUIRED_FIELDS}
    fields |= dict.fromkeys(name_fields() & wanted, name) | {email_field(): customer["email"]}
    if len(customer["email"]) > model._meta.get_field(email_field()).max_length:
        raise Refused(NO_ACCOUNT)
    try:
        with writing():
            user = users().create_user(**fields, password=None)
            save(user, **{each: name for each in name_fields() if not getattr(user, each)})
            link(user, customer)
    except IntegrityError as error:
        if not (user := known_user(customer)):  # unless another request of theirs was first
            log.warning("Shopdoor: the user of customer %s cannot be created: %s", customer["id"], error)
            raise Refused(NO_ACCOUNT) from None
    return user


def user_for(customer: Customer) -> User:
    """The user of a customer who has proved their password."""
    user = existing_user(customer, follow_changes()) or create_user(customer)
    if not user.is_active:
        raise Refused(NO_ACCOUNT)
    if not recall(HANDED_BACK):
        remove_password(user)
    set_address(user, customer["email"], customer["email_verified"])
    return user


# Following Shopdoor


@contextmanager
def writing() -> Iterator[None]:
    """A transaction that the guards let through."""
    token = bridge_is_writing.set(True)
    try:
        with transaction.atomic():
            yield
    finally:
        bridge_is_writing.reset(token)


def save(user: User, **values: object) -> None:
    fields = {each.name for each in user._meta.fields}
    changed = [name for name in values.keys() & fields if getattr(user, name) != values[name]]
    for name in changed:
        setattr(user, name, values[name])
    if changed:
        with writing():
            user.save(update_fields=changed)


def remove_password(user: User) -> None:
    """What takes its place matches nothing. Django's unusable one would hide the forms that ask for a password."""
    if not user.password.startswith("shopdoor$"):
        save(user, password=f"shopdoor${secrets.token_hex(16)}")


def set_address(user: User, email: str, verified: bool) -> None:
    old = email_of(user)
    # Many shops use the address as the user name too.
    fields = [email_field(), *(name for name in name_fields() if old and same_address(getattr(user, name) or "", old))]
    if old != email and not all(has_room(user, name, email) for name in fields):
        # The old address cannot stay, since its next holder would get this user.
        log.warning("Shopdoor: the new address of user %s is another user's, or too long", user.pk)
        email, verified = f"user-{user.pk}@shopdoor.invalid", False
    if old != email:
        with writing():
            save(user, **dict.fromkeys(fields, email))
            set_allauth_address(user, verified)
            address_changed.send_robust(type(user), user=user, old_email=old, email=email)
    else:
        set_allauth_address(user, verified)


def has_room(user: User, name: str, value: str) -> bool:
    column = user._meta.get_field(name)
    taken = column.unique and users().filter(**{name: value}).exclude(pk=user.pk).exists()
    return not taken and len(value) <= column.max_length


def set_allauth_address(user: User, verified: bool) -> None:
    if not apps.is_installed("allauth.account"):
        return
    addresses, email = apps.get_model("account", "EmailAddress").objects, email_of(user).lower()
    if addresses.filter(user=user, email=email, primary=True, verified__in=[True, verified]).exists():
        return
    with writing():
        addresses.filter(user=user, primary=True).exclude(email=email).delete()
        if verified:
            addresses.filter(email=email).exclude(user=user).update(verified=False)
        defaults = {"primary": True} | ({"verified": True} if verified else {})
        addresses.update_or_create(user=user, email=email, defaults=defaults)


def forget(user: User) -> None:
    """Delete what Oscar and allauth keep on a user, apart from orders and reviews."""
    for relation in user._meta.related_objects:
        model, app = relation.related_model, relation.related_model._meta.app_label
        if relation.many_to_many or not {"oscar", "allauth"} & {package_of(base) for base in model.__mro__}:
            continue
        rows = model._base_manager.filter(**{relation.field.name: user})
        if model._meta.model_name == "productreview":
            rows.update(name="", email="", homepage="")
        elif app not in ("order", "voucher", "offer", "reviews"):
            rows.delete()
    if apps.is_installed("oscar") and email_of(user):  # also the stock alerts that they asked for as a guest
        apps.get_model("customer", "ProductAlert").objects.filter(email__iexact=email_of(user)).delete()
    customer_erased.send_robust(type(user), user=user, email=email_of(user))


def erase(user: User, customer: Customer) -> None:
    """The row stays, since deleting it could take the orders along."""
    name = f"erased-{customer['id']}"
    email = f"{name}@erased.invalid" if user._meta.get_field(email_field()).unique else ""
    blank = dict.fromkeys(name_fields(), name) | {email_field(): email}
    if all(getattr(user, each) == value for each, value in blank.items()):
        return
    with writing():
        forget(user)
        if user.pk is not None:  # or a receiver has deleted it
            save(user, **blank, first_name="", last_name="", is_active=False, password=hashers.make_password(None))


def disable(user: User, customer: Customer) -> None:
    with suppress(IntegrityError), transaction.atomic():  # it is noted already
        sql("INSERT INTO shopdoor_disabled VALUES (%s)", customer["id"])
    save(user, is_active=False)


def enable(user: User, customer: Customer) -> None:
    """Not one whom staff have shut out: after a restore, Shopdoor says "enabled" of everyone who is."""
    if sql("SELECT id FROM shopdoor_disabled WHERE id = %s", customer["id"]):
        save(user, is_active=True)
        sql("DELETE FROM shopdoor_disabled WHERE id = %s", customer["id"])


def follow_changes() -> bool:
    """True once the shop has caught up. A visitor waits for only a few pages of a long list."""
    for _ in range(3) if current_visit.get() else count():
        cursor = recall(CURSOR)
        try:
            status, page = call("GET", f"/changes?after={cursor}", 410)  # 410 names the cursor to start again from
        except Refused:
            return False
        for change in page.get("changes", []):
            if not (user := known_user(change)):
                continue
            if change["email"] is None:
                erase(user, change)
            elif change["event"] == "address_changed":
                set_address(user, change["email"], verified=False)
            elif change["event"] == "enabled":
                enable(user, change)
            elif user.is_active:
                disable(user, change)
        if page["next"] != cursor:
            remember(CURSOR, page["next"])
        if status == 200 and not page["changes"]:
            return True
    return False


# Guards, on the steps that every view has to take


def guard_save(instance: User, raw: bool, update_fields: frozenset[str] | None, **_: object) -> None:
    """Refuse a guest's signup, and a customer's new password or address. Invite a customer whom staff add."""
    user, visit = instance, current_visit.get()
    untouched = update_fields is not None and not update_fields & {"password", email_field(), "is_active"}
    if raw or untouched or is_staff(user) or bridge_is_writing.get():
        return
    stored, email = find_user(user.pk), email_of(user)
    if stored and is_staff(stored):
        return
    by_guest = visit is not None and not visit.request.user.is_authenticated
    linked = stored and customer_id(user)
    signs_up = not stored and by_guest and user.password and user.has_usable_password()
    if signs_up or (stored and stored.password != user.password):
        page = "signup" if not linked else "forgot-password" if by_guest else "change-password"
        raise Refused(ON_ACCOUNT_PAGES, page=page, email=email)
    if stored and linked and user.is_active and not stored.is_active:
        notify(messages.INFO, "If this customer is disabled in Shopdoor, enable them there too.")
    if same_address(email, email_of(stored) if stored else ""):
        return
    if linked:
        raise Refused(ON_ACCOUNT_PAGES, page="change-address", email=email)
    if visit and email and is_staff(visit.request.user):
        if any(other.pk != user.pk for other in holders_of(email)):
            raise Refused("Nothing was saved. Another user has this email address.")
        transaction.on_commit(partial(invite_added_user, email))


def invite_added_user(email: str) -> None:
    try:
        invite(email)
        notify(messages.INFO, "The customer gets a mail with a link to choose a password.")
    except Refused:
        notify(messages.ERROR, "The customer got no mail. Ask them to sign up.")


def guard_allauth_address(instance: Any, raw: bool, **_: object) -> None:
    user = instance.user
    if raw or bridge_is_writing.get() or is_staff(user) or same_address(instance.email, email_of(user)):
        return
    if customer_id(user):
        raise Refused(ON_ACCOUNT_PAGES, page="change-address", email=instance.email)


def guard_social_login(request: HttpRequest, sociallogin: Any, **_: object) -> None:
    """Before allauth makes a user or connects an account, which guard_login would then refuse."""
    if not is_staff(sociallogin.user) and not is_staff(request.user):
        raise Refused(PASSWORD_ONLY)


def erase_in_shopdoor(instance: User, **_: object) -> None:
    """If Shopdoor does not answer, the user is not deleted either."""
    if linked := customer_id(instance):
        sql("DELETE FROM shopdoor_link WHERE id = %s", linked)
        if not is_staff(instance):
            forget(instance)
            call("DELETE", f"/customers/{linked}")


def guard_login(request: HttpRequest, user: User, **_: object) -> None:
    """Django signs a customer in only where Shopdoor has, and only to a session that the middleware will check."""
    visit = current_visit.get()
    if not visit or is_staff(user):
        return
    if not visit.customer or not visit.proves(user) or request.session is not visit.session:
        sign_out(request)
        raise Refused(PASSWORD_ONLY)
    note_confirmation(request, user, visit.customer)


def follow_logout(request: HttpRequest, **_: object) -> None:
    if not (visit := current_visit.get()) or "shopdoor_id" not in request.session:
        return
    visit.basket = basket_in(request)
    try:
        call("DELETE", "/session")
    except Refused:  # the browser can still forget its sign-in
        secure = "; Secure" if SETTINGS["cookie"].startswith("__Host-") else ""
        visit.set_cookies.append(f'{SETTINGS["cookie"]}=""; Max-Age=0; Path=/{secure}')


@cache
def install_guards() -> None:
    from django.contrib.auth.forms import PasswordResetForm

    model, form = user_model(), PasswordResetForm
    check_own_password, get_users = model.check_password, form.get_users

    @sensitive_variables()
    def check_password(user: User, raw_password: str | None) -> bool:
        if is_staff(user):
            return bool(check_own_password(user, raw_password))
        return bool(raw_password and user == user_with_password(email_of(user), raw_password))

    def users_to_reset(self: PasswordResetForm, email: str) -> list[User]:
        """Django mails only staff. A link to its own form would be of no use to a customer."""
        visit = current_visit.get()
        if any(map(is_staff, holders_of(email))):
            return [user for user in get_users(self, email) if is_staff(user)]
        if visit and not is_staff(visit.request.user):
            raise Refused(ON_ACCOUNT_PAGES, page="forgot-password", email=email)
        invite(email)
        return []

    model.check_password = check_password
    model.acheck_password = lambda user, raw_password: sync_to_async(user.check_password)(raw_password)
    form.get_users = users_to_reset  # type: ignore[method-assign]
    for sender in apps.get_models():
        if issubclass(sender, model):  # its proxies too
            signals.pre_save.connect(guard_save, sender)
            signals.pre_delete.connect(erase_in_shopdoor, sender)
    if apps.is_installed("allauth.account"):
        signals.pre_save.connect(guard_allauth_address, "account.EmailAddress")
    if apps.is_installed("allauth.socialaccount"):
        import_string("allauth.socialaccount.signals.pre_social_login").connect(guard_social_login)
    auth.user_logged_in.connect(guard_login)
    auth.user_logged_out.connect(follow_logout)


# Signing in


class ShopdoorBackend:
    @sensitive_variables()
    def authenticate(self, request: HttpRequest | None, password: str = "", **credentials: Any) -> User | None:
        name = next(filter(None, map(credentials.get, ["email", "username", user_model().USERNAME_FIELD])), None)
        if not name or not password:
            return None
        found = users_called(str(name))
        if any(map(is_staff, found)):
            return None
        if user := user_with_password(email_of(found[0]) if found else name, password):
            return user
        raise PermissionDenied  # later backends would ask again, but only for customers, and the time would tell

    def get_user(self, user_id: str) -> User | None:
        """An API may take a session's key as its token, which must be worth nothing without Shopdoor's cookie."""
        user, visit = find_user(user_id), current_visit.get()
        return user if user and user.is_active and (not visit or is_staff(user) or visit.proves(user)) else None

    async def aauthenticate(self, request: HttpRequest | None, **credentials: Any) -> User | None:
        return await sync_to_async(self.authenticate)(request, **credentials)

    async def aget_user(self, user_id: str) -> User | None:
        return await sync_to_async(self.get_user)(user_id)


def backend_for(user: User) -> str:
    """Ours, else one that can load a user: some only guard the login, or grant permissions."""
    if BACKEND in settings.AUTHENTICATION_BACKENDS:
        return BACKEND
    backends: dict[str, Any] = {path: auth.load_backend(path) for path in settings.AUTHENTICATION_BACKENDS}
    return next((path for path, each in backends.items() if hasattr(each, "get_user") and each.get_user(user.pk)), "")


def has_second_step(user: User) -> bool:
    """Whether allauth wants more than the password, so that only its own form may sign this user in."""
    if not apps.is_installed("allauth.account"):
        return False
    if getattr(settings, "ACCOUNT_LOGIN_BY_CODE_REQUIRED", False):
        return True
    must_verify = getattr(settings, "ACCOUNT_EMAIL_VERIFICATION", "") == "mandatory"
    if must_verify and not user.emailaddress_set.filter(verified=True).exists():
        return True
    return apps.is_installed("allauth.mfa") and bool(import_string("allauth.mfa.utils.is_mfa_enabled")(user))


def set_user(request: HttpRequest, user: User | None) -> None:
    user = user or import_string("django.contrib.auth.models.AnonymousUser")()
    request.user, request.auser = user, sync_to_async(lambda: user)


def note_confirmation(request: HttpRequest, user: User, customer: Customer) -> None:
    request.session.update({"shopdoor_id": customer["id"], "shopdoor_confirmed": time.time()})
    request.session[auth.HASH_SESSION_KEY] = user.get_session_auth_hash()
    request.session[auth.BACKEND_SESSION_KEY] = backend_for(user)
    if "expires_at" in customer:
        request.session.set_expiry(timedelta(seconds=customer["expires_at"] - time.time()))


def basket_in(request: HttpRequest) -> dict[str, Any]:
    """What outlasts a sign-out."""
    kept = getattr(settings, "SHOPDOOR_BASKET_KEYS", "basket|cart")
    return {key: value for key, value in request.session.items() if re.search(kept, key, re.IGNORECASE)}


def sign_out(request: HttpRequest) -> None:
    """Of Django alone."""
    basket = basket_in(request)
    request.session.pop("shopdoor_id", None)
    auth.logout(request)
    request.session.update(basket)
    set_user(request, None)


def identify(visit: Visit) -> None:
    """Make request.user agree with Shopdoor."""
    request, session = visit.request, visit.request.session
    signed_in_as, age = session.get("shopdoor_id"), time.time() - session.get("shopdoor_confirmed", 0)
    if not signed_in_as and is_staff(request.user):
        return
    # Not request.user, with which Django would end the session once the bridge has removed the password.
    user = find_user(session.get(auth.SESSION_KEY)) if signed_in_as else None
    may_stay = user and user.is_active and not is_staff(user)
    try:
        customer = visit.customer = signed_in_customer(request)
    except Refused:
        if not may_stay or age >= GRACE:
            set_user(request, None)  # for this request only, so that an outage empties no session
            raise
        set_user(request, user)
        return
    if user and may_stay and customer and customer["id"] == signed_in_as:
        set_user(request, user)
        if age >= 60 or email_of(user) != customer["email"] or "shopdoor" in request.GET:
            follow_changes()
            user.refresh_from_db()
            set_address(user, customer["email"], customer["email_verified"])
            note_confirmation(request, user, customer)
        return
    if auth.SESSION_KEY in session:
        set_user(request, user or request.user)
        sign_out(request)
        follow_changes()
    if customer and not has_second_step(user := user_for(customer)):
        auth.login(request, user, backend_for(user))
        set_user(request, user)


# The shop's pages


def package_of(thing: Any) -> str:
    return str(thing.__module__).partition(".")[0]


def class_names(view_class: type) -> list[str]:
    return [f"{package_of(each)}.{each.__name__}" for each in view_class.__mro__]


def replaced_views() -> dict[str, str | None]:
    views = VIEWS if BACKEND in settings.AUTHENTICATION_BACKENDS else VIEWS | LOGIN_VIEWS
    return views | getattr(settings, "SHOPDOOR_VIEWS", {})


def page_for(request: HttpRequest, names: list[str]) -> str | None:
    """Where a customer goes instead of this view."""
    if "oscar.AccountAuthView" in names and "registration_submit" in request.POST:
        return "signup"
    if "oscar.IndexView" in names and request.POST.get("options") == "new":
        return "signup"
    if "oscar.ProfileUpdateView" in names and "email" in request.POST:
        return None if same_address(request.POST["email"], getattr(request.user, "email", "")) else "change-address"
    if "django.LogoutView" in names and request.method == "GET":  # Django takes only a POST
        return "logout"
    views = replaced_views()
    return next((views[name] for name in names if name in views), None)


def posted(request: HttpRequest, *endings: str) -> str:
    """A field of the form or the query, whatever its prefix."""
    fields = [*request.POST.items(), *request.GET.items()]
    return next((str(value) for name, value in fields if value and name.endswith(endings)), "")


def came_from(request: HttpRequest) -> str:
    referrer = request.headers.get("Referer", "")
    return referrer if referrer.startswith(SETTINGS["shop"] + "/") else "/"


def way_back(request: HttpRequest) -> str:
    """Where the customer was going, else the page that they came from. Shopdoor ignores one outside the shop."""
    earlier = urlsplit(came_from(request))
    if target := posted(request, "next", "redirect_url") or parse_qs(earlier.query).get("next", [""])[0]:
        return target
    if request.POST.get("options") == "new":  # Oscar's checkout
        return request.path
    return "/" if earlier.path in (request.path, resolve_url(settings.LOGIN_URL)) else earlier.geturl()


def wants_json(request: HttpRequest) -> bool:
    return "json" in request.headers.get("Content-Type", "") + request.headers.get("Accept", "")


def redirect(url: str) -> HttpResponse:
    response = HttpResponseRedirect(url)
    add_never_cache_headers(response)
    return response


def lead_to(visit: Visit, page: str) -> HttpResponse | None:
    request, email = visit.request, posted(visit.request, "email", "username", "login")
    for_staff = "staff" in request.GET or (email and any(map(is_staff, users_called(email))))
    if for_staff and page in ("login", "forgot-password", "refuse"):
        return None
    if page == "refuse":
        raise Refused(PASSWORD_ONLY)
    if wants_json(request):
        raise Refused(ON_ACCOUNT_PAGES, page=page)
    if page in ("login", "signup") and visit.refusal:
        raise visit.refusal  # Shopdoor would send them straight back
    if page == "login" and visit.customer and not request.user.is_authenticated:
        return None  # for allauth's second step
    call("GET", "/session", 401)  # or the visitor would get the proxy's error page
    return redirect(page_url(page, way_back(request), email))


def welcome_back(visit: Visit) -> HttpResponse:
    """Shopdoor adds ?shopdoor=WORD to every way back. It comes from the browser, so it is a hint and no proof."""
    request, query = visit.request, visit.request.GET.copy()
    word = query.pop("shopdoor")[-1]
    if visit.refusal and visit.customer:
        raise visit.refusal
    if word in NOTICES and request.user.is_authenticated != (word == "deleted"):
        notify(messages.SUCCESS, NOTICES[word])
    rest = f"?{query.urlencode()}" if query else ""
    return redirect(SETTINGS["shop"] + request.get_full_path().partition("?")[0] + rest)


def explain(request: HttpRequest, refusal: Refused) -> HttpResponse:
    """The reason and a way on, in the shop's own layout."""
    reason, status, onward = str(refusal.message), refusal.status, refusal.page and not is_staff(request.user)
    link = page_url(refusal.page, way_back(request), refusal.email) if onward else came_from(request)
    label = translate("Continue" if onward else "Back")
    text = format_html('<p role="alert">{}</p><p><a href="{}">{}</a></p>', reason, link, label)
    stock = next((name for app, name in LAYOUTS.items() if apps.is_installed(app)), None)
    response: HttpResponse
    if wants_json(request):  # in the form of allauth's errors
        error = {"code": "shopdoor", "message": reason} | ({"url": link} if onward else {})
        response = JsonResponse({"status": status, "errors": [error]}, status=status)
    elif layout := getattr(settings, "SHOPDOOR_LAYOUT", stock):
        template = engines["django"].from_string("{% extends layout %}{% block content %}{{ text }}{% endblock %}")
        response = TemplateResponse(request, template, {"layout": layout, "text": text}, status=status)
    else:
        page = '<!doctype html><meta name="viewport" content="width=device-width"><title>{}</title>{}'
        response = HttpResponse(format_html(page, reason, text), status=status)
    add_never_cache_headers(response)
    return response


def adapt_oscar_forms(request: HttpRequest, context: dict[str, Any]) -> None:
    """Leave out the fields whose values Shopdoor's pages would ask for again."""
    classes, form = class_names(type(context.get("view"))), context.get("form")
    if "oscar.AccountAuthView" in classes and "registration_form" in context:
        fields = context["registration_form"].fields
        for name in [name for name in fields if name.startswith("password")]:
            del fields[name]
    if "oscar.ProfileUpdateView" in classes and form and "email" in form.fields and not is_staff(request.user):
        url = page_url("change-address", str(context["view"].get_success_url()))
        form.fields["email"].widget.attrs["readonly"] = True
        form["email"].help_text = format_html('<a href="{}">{}</a>', url, translate("Change your email address"))


class ShopdoorMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response
        install_guards()
        if not apps.is_installed(__name__):  # then `manage.py check` does not know of this file
            for warning in check_settings():
                log.warning("%s", warning)

    def __call__(self, request: HttpRequest) -> HttpResponse:
        visit = Visit(request, request.session)
        token = current_visit.set(visit)
        try:
            if SETTINGS["cookie"] in request.COOKIES or settings.SESSION_COOKIE_NAME in request.COOKIES:
                try:
                    identify(visit)
                except Refused as refusal:
                    visit.refusal = refusal
            response = self.get_response(request)
        finally:
            current_visit.reset(token)
        if visit.basket:
            request.session.update(visit.basket)
        for cookie in visit.set_cookies:
            response.cookies.load(cookie)
        return response

    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_: object) -> HttpResponse | None:
        visit, match = current_visit.get(), request.resolver_match
        assert visit and match
        if visit.refusal and request.session.pop("shopdoor_confirmed", None):  # their grace has run out
            notify(messages.WARNING, UNAVAILABLE)
        try:
            if request.method == "GET" and "shopdoor" in request.GET:
                return welcome_back(visit)
            page = page_for(request, [match.view_name, *class_names(getattr(view, "view_class", object))])
            if page and "admin" not in match.app_names and not is_staff(request.user):
                return lead_to(visit, page)
        except Refused as refusal:
            return explain(request, refusal)
        return None

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        return explain(request, exception) if isinstance(exception, Refused) else None

    def process_template_response(self, request: HttpRequest, response: TemplateResponse) -> TemplateResponse:
        adapt_oscar_forms(request, getattr(response, "context_data", None) or {})
        return response


# Setting up


def configure(names: dict[str, Any]) -> None:
    """Add the bridge to the settings. An entry that is already there keeps its place."""
    middleware = names["MIDDLEWARE"] = list(names["MIDDLEWARE"])
    if MIDDLEWARE not in middleware:
        after = (at for at, path in enumerate(middleware, 1) if path.endswith(".AuthenticationMiddleware"))
        middleware.insert(next(after, len(middleware)), MIDDLEWARE)
    backends = names.get("AUTHENTICATION_BACKENDS", global_settings.AUTHENTICATION_BACKENDS)
    names["AUTHENTICATION_BACKENDS"] = backends if BACKEND in backends else [BACKEND, *backends]
    names["INSTALLED_APPS"] = list(dict.fromkeys([*names["INSTALLED_APPS"], f"{__name__}.ShopdoorConfig"]))
    names["OSCAR_ALLOW_GUEST_CHECKOUT_WITH_ACCOUNT"] = True  # or Oscar's checkout tells anyone who is a customer


class ShopdoorConfig(AppConfig):
    """Brings the guards and the checks to management commands too."""

    name, path = __name__, __file__  # not the shop's folder, whose templates and fixtures are not the bridge's

    def ready(self) -> None:
        install_guards()
        checks.register(check_settings)
        checks.register(check_views, checks.Tags.urls)


def check_settings(**_: object) -> list[checks.Warning]:
    found = []
    backends, first = settings.AUTHENTICATION_BACKENDS, f'Put "{BACKEND}" first in AUTHENTICATION_BACKENDS.'
    if BACKEND not in backends:
        found.append((1, "The shop's own login forms do not ask Shopdoor.", first))
    elif any("django.ModelBackend" in class_names(import_string(each)) for each in backends[: backends.index(BACKEND)]):
        found.append((1, "Another backend checks passwords before Shopdoor's.", first))
    if MIDDLEWARE not in settings.MIDDLEWARE:
        found.append((2, "A customer's session outlasts a reset.", f'Put "{MIDDLEWARE}" in MIDDLEWARE.'))
    for app in filter(apps.is_installed, ["allauth.socialaccount", "social_django"]):
        found.append((3, f"{app} signs in only staff. Customers are refused.", "Offer them the password form."))
    tokens = ["rest_framework.authtoken", "rest_framework_simplejwt", "knox", "oauth2_provider", "allauth.idp.oidc"]
    for app in filter(apps.is_installed, tokens):
        found.append((4, f"A token from {app} outlasts a reset in Shopdoor.", "Give customers short-lived ones."))
    allowed = "OSCAR_ALLOW_GUEST_CHECKOUT_WITH_ACCOUNT"
    if getattr(settings, "OSCAR_ALLOW_ANON_CHECKOUT", False) and not getattr(settings, allowed, False):
        found.append((5, "Oscar's guest checkout tells anyone who is a customer.", f"Set {allowed} = True."))
    pages = [None, "refuse", "login", "logout", "signup", "forgot-password", "change-password", "change-address"]
    for name, page in replaced_views().items():
        if page not in pages:
            found.append((6, f"SHOPDOOR_VIEWS leads {name} to no page of Shopdoor's.", f"Choose one of {pages}."))
    return [checks.Warning(problem, hint, id=f"shopdoor.W00{number}") for number, problem, hint in found]


def named_views(patterns: list[Any], namespace: str = "") -> Iterator[tuple[str, Any]]:
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from named_views(each.url_patterns, namespace + (f"{each.namespace}:" if each.namespace else ""))
        elif each.name:
            yield namespace + each.name, getattr(each.callback, "view_class", each.callback)


def check_views(**_: object) -> list[checks.Warning]:
    """Name the shop's own views that look as if the guards would refuse what they are for."""
    problem = "If the view {} signs customers up, or changes their password or address, its form will be refused."
    hint = "In SHOPDOOR_VIEWS, give it one of Shopdoor's pages, or None if it does neither."
    found = []
    for name, view in named_views(get_resolver().url_patterns):
        classes = class_names(view) if isinstance(view, type) else []
        known = package_of(view) in ("django", "oscar", "allauth") or replaced_views().keys() & {name, *classes}
        if not known and re.search("sign.?up|regist|password|change.?e?mail|e?mail.?change", name, re.IGNORECASE):
            found.append(checks.Warning(problem.format(name), hint, id="shopdoor.W007"))
    return found


# Moving in and out


def export() -> None:
    """Print the users whose passwords the shop checks, for `shopdoor import`."""
    rows, handed_back = csv.writer(sys.stdout), recall(HANDED_BACK)
    rows.writerow(["external_id", "email", "password_hash", "active"])
    # Of users who share an address, the import takes the first.
    for user in users().order_by(F("last_login").desc(nulls_last=True)).iterator():
        if not is_staff(user) and (handed_back or not customer_id(user)):
            rows.writerow([external_id(user), email_of(user), user.password, int(user.is_active)])


def for_each_customer(action: Callable[[Customer], None]) -> None:
    """Of `shopdoor export`, on standard input."""
    rows = csv.DictReader(sys.stdin)
    if not {"shopdoor_id", "password_hash"} <= set(rows.fieldnames or []):
        sys.exit("This is not the output of `shopdoor export`.")
    while batch := list(islice(rows, 200)):
        with writing():
            for row in batch:
                # The export puts an apostrophe before what a spreadsheet would take for a formula.
                row = {name: re.sub(r"^'(?='+\d|'*\s*[-=+@])", "", cell) for name, cell in row.items()}
                flags = {name: row[name] == "1" for name in ("active", "email_verified")}
                action(row | flags | {"id": row["shopdoor_id"]})


def adopt() -> None:
    """Link each customer to their user, and remove the shop's copy of their password."""
    caught_up = follow_changes()
    if recall(HANDED_BACK):  # an address that was changed in the shop since must not lead to its user
        sql("DELETE FROM shopdoor_link")

    def adopt_one(customer: Customer) -> None:
        with suppress(Refused):  # their first sign-in says why
            user = existing_user(customer, caught_up)
            if user and customer["password_hash"]:
                remove_password(user)
            if user and not customer["active"]:
                disable(user, customer)

    for_each_customer(adopt_one)
    remember(HANDED_BACK, "")


def hand_back() -> None:
    """Give each customer a user with their present address, state and password."""
    try:
        hashers.make_password("", hasher="argon2")
    except ValueError:
        sys.exit("Install argon2-cffi for the shop, keep Argon2PasswordHasher in PASSWORD_HASHERS, and try again.")
    caught_up = follow_changes()
    by_address = apps.is_installed("oscar") or "email" in getattr(settings, "ACCOUNT_LOGIN_METHODS", ())

    def hand_back_one(customer: Customer) -> None:
        try:
            user = existing_user(customer, caught_up) or create_user(customer)
        except Refused:
            return print(f"{customer['email']} got no user: the address is another user's, or too long.")
        set_address(user, customer["email"], customer["email_verified"])
        save(user, is_active=user.is_active and customer["active"])
        needs_name = not by_address and re.fullmatch("customer-[0-9a-f]{24}", user.get_username())
        if needs_name and has_room(user, user.USERNAME_FIELD, email_of(user)):
            save(user, **{user.USERNAME_FIELD: email_of(user)})
        if password := django_hash(customer["password_hash"]):
            save(user, password=password)
        elif customer["password_hash"] or not user.has_usable_password():
            remove_password(user)
            print(f"{customer['email']} must reset their password: Django cannot check it.")
        return None

    remember(HANDED_BACK, "yes")  # or the bridge, which runs until the shop restarts, would remove them again
    for_each_customer(hand_back_one)
    if not caught_up:
        sys.exit("Shopdoor does not answer, so the shop may keep customers who were erased. Start it, and try again.")
    print("Now take shopdoor_django out of the shop's settings, restart the shop, and delete shopdoor_django.py.")


def django_hash(stored: str) -> str | None:
    """Shopdoor's hash as Django writes it, if the shop can check that kind."""
    encoded = ("argon2" if stored.startswith("$argon2") else "bcrypt$" if stored.startswith("$2") else "") + stored
    return encoded if encoded.partition("$")[0] in hashers.get_hashers_by_algorithm() else None
