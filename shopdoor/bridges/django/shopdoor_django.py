"""Customers sign in through Shopdoor, and staff through Django. Written by `shopdoor connect django`.

Put "shopdoor_django.ShopdoorMiddleware" in MIDDLEWARE, after Django's AuthenticationMiddleware.
"""

import csv
import json
import logging
import re
import secrets
import sys
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib import auth
from django.contrib.auth import views
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import ValidationError
from django.db import IntegrityError, connection, models, transaction
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html

SETTINGS = json.loads("{}")  # It holds SHOP_KEY. Keep this file private.
PAGES, SHOP, API_HOST, API_PATH, COOKIE, KEY = map(
    SETTINGS.get, ["pages", "shop", "api_host", "api_path", "cookie", "key"]
)
TIMEOUT = 0.8  # seconds

# For each of Shopdoor's pages, the shop's views that lead there: by URL name, or by class.
REPLACED = {
    "login": ({"login", "signin", "account_login"}, views.LoginView),
    "logout": ({"logout", "signout", "account_logout"}, views.LogoutView),
    "signup": ({"signup", "register", "account_signup", "django_registration_register"}, ()),
    "forgot-password": ({"password_reset", "account_reset_password"}, views.PasswordResetView),
    "change-password": ({"password_change", "account_change_password"}, views.PasswordChangeView),
    "change-address": ({"email_change", "account_email"}, ()),
}
NAMESPACES = re.compile("^$|account|auth|customer|member|regist|user")  # in which those names count
BASKET = re.compile("basket|cart", re.IGNORECASE)  # the session's keys that outlast a sign-out

User = auth.get_user_model()
EMAIL, NAMES = User.get_email_field_name(), {User.USERNAME_FIELD, "username"}
check_password = User.check_password
log = logging.getLogger("shopdoor")


class Link(models.Model):
    id = models.CharField(primary_key=True, max_length=24)  # Shopdoor's
    user_pk = models.CharField(unique=True, max_length=64)

    class Meta:
        app_label, managed = "shopdoor", False


class Cursor(models.Model):
    position = models.CharField(max_length=64)

    class Meta:
        app_label, managed = "shopdoor", False


def create_tables():
    with connection.cursor() as sql:
        create = "CREATE TABLE IF NOT EXISTS"
        sql.execute(f"{create} shopdoor_link (id varchar(24) PRIMARY KEY, user_pk varchar(64) NOT NULL UNIQUE)")
        sql.execute(f"{create} shopdoor_cursor (id integer PRIMARY KEY, position varchar(64) NOT NULL)")


def ask(path, headers):
    """The JSON answer, whatever its status, or None."""
    try:
        with closing(HTTPConnection(API_HOST, timeout=TIMEOUT)) as shopdoor:
            shopdoor.request("GET", API_PATH + path, headers=headers)
            return json.load(shopdoor.getresponse())
    except (OSError, HTTPException, ValueError):
        return None


def signed_in_customer(request):
    """Who is signed in to Shopdoor: their fields, {} for nobody, or None if Shopdoor does not say."""
    cookie = request.COOKIES.get(COOKIE, "")
    answer = ask("/session", {"Cookie": f"{COOKIE}={cookie}"}) if re.fullmatch(r"\w{1,100}", cookie, re.ASCII) else {}
    return {} if answer and "error" in answer else answer


# Which user a customer is


def is_staff(user):
    return getattr(user, "is_staff", False) or getattr(user, "is_superuser", False)


def external_id(user):
    """The time of joining keeps another system's ids from passing for ours."""
    return f"{user.pk}@{user.date_joined:%Y%m%d%H%M%S}" if hasattr(user, "date_joined") else f"{user.pk}@django"


def find_user(pk):
    try:
        return User._default_manager.filter(pk=pk).first()
    except (ValueError, OverflowError, ValidationError):  # another system's kind of id
        return None


def is_linked(user):
    return Link.objects.filter(user_pk=user.pk).exists()


def link(user, customer):
    if is_staff(user) or is_linked(user):
        return None
    Link.objects.update_or_create(id=customer["id"], defaults={"user_pk": user.pk})
    return user


def known_user(customer):
    """The user that is linked to this customer, or that they were imported from."""
    if (linked := Link.objects.filter(id=customer["id"]).first()) and (user := find_user(linked.user_pk)):
        return None if is_staff(user) else user
    given = customer["external_id"] or ""
    if user := find_user(given.rpartition("@")[0] or given):
        same_address = customer["email"] and (getattr(user, EMAIL) or "").lower() == customer["email"].lower()
        if given == external_id(user) or (given == str(user.pk) and same_address):
            return link(user, customer)
    return None


def user_for(customer):
    up_to_date = follow_changes()  # or an address might still be with someone who has given it up
    if user := known_user(customer):
        return user
    holders = User._default_manager.filter(**{f"{EMAIL}__iexact": customer["email"]})
    if holders := [user for user in holders if is_staff(user) or not is_linked(user)]:
        # Django lets users share an address, and then nothing says which of them this is.
        return link(holders[0], customer) if customer["email_verified"] and up_to_date and len(holders) == 1 else None
    user = User()
    user.set_password(secrets.token_urlsafe())  # Django's reset skips an unusable one, and the bridge may be undone
    fields = dict.fromkeys(NAMES, f"customer-{customer['id']}") | {EMAIL: customer["email"]}
    return link(user, customer) if save(user, **fields) else None


def save(user, **fields):
    """False if the shop wants addresses unique, and another user has this one."""
    for name, value in fields.items():
        setattr(user, name, value)
    try:
        with transaction.atomic():
            user.save()
    except IntegrityError:
        log.warning("Shopdoor: user %s clashes with another, and was not saved", user.pk)
        return False
    return True


def export():
    """For `shopdoor import`."""
    create_tables()
    rows = csv.writer(sys.stdout)
    rows.writerow(["external_id", "email", "password_hash", "active"])
    # Of users who share an address, the import takes the first.
    for user in User._default_manager.order_by(models.F("last_login").desc(nulls_last=True)).iterator():
        if not is_staff(user) and not is_linked(user):
            rows.writerow([external_id(user), getattr(user, EMAIL), user.password, int(user.is_active)])


# Following changes


def erase(user, customer):
    """The row stays, since deleting it could take the orders along."""
    name = f"erased-{customer['id']}"
    email = f"{name}@erased.invalid" if User._meta.get_field(EMAIL).unique else ""
    user.set_unusable_password()
    save(user, **dict.fromkeys(NAMES, name) | {EMAIL: email}, first_name="", last_name="", is_active=False)


def follow_changes():
    """True once the shop has caught up."""
    create_tables()
    cursor = Cursor.objects.get_or_create(id=1)[0]
    while True:
        page = ask(f"/changes?after={cursor.position}", {"Authorization": f"Bearer {KEY}"})
        page = page or {"error": "no answer. Is Shopdoor running, with SHOP_KEY set?"}
        if "error" in page:
            log.warning("Shopdoor: /changes: %s", page["error"])
        if "next" not in page:
            return False
        for change in page.get("changes", []):
            if not (user := known_user(change)):
                continue
            if change["email"] is None:
                erase(user, change)
            elif change["event"] == "address_changed":
                set_address(user, change["email"])
            else:
                save(user, is_active=change["event"] == "enabled")
        if cursor.position != page["next"]:
            cursor.position = page["next"]
            cursor.save()
        if page.get("changes") == []:
            return True


def set_address(user, email):
    old = getattr(user, EMAIL)
    if old != email:
        # Many shops use the address as the user name too.
        names = [EMAIL, *(name for name in NAMES if getattr(user, name, None) == old)]
        if not save(user, **dict.fromkeys(names, email)):
            user.refresh_from_db()


# Signing in


def keep_passwords_for_staff():
    """A customer's old password opens nothing, whichever backend, form or API asks."""
    User.check_password = lambda user, password: check_password(user, password) and is_staff(user)
    User.acheck_password = lambda user, password: sync_to_async(user.check_password)(password)


def user_backend():
    """Some backends only guard the login, and cannot load a user."""
    return next(path for path in settings.AUTHENTICATION_BACKENDS if hasattr(auth.load_backend(path), "get_user"))


def set_user(request, user):
    request.user, request.auser = user, sync_to_async(lambda: user)


def sign_out(request):
    basket = {key: value for key, value in request.session.items() if BASKET.search(key)}
    auth.logout(request)
    request.session.update(basket)
    set_user(request, AnonymousUser())


class ShopdoorMiddleware:
    def __init__(self, get_response):
        self.get_response, self.follow_at = get_response, 0
        keep_passwords_for_staff()

    def __call__(self, request):
        request.shopdoor_customer = {}
        if COOKIE in request.COOKIES or settings.SESSION_COOKIE_NAME in request.COOKIES:
            self.identify(request)
        return self.get_response(request)

    def identify(self, request):
        signed_in_as = request.session.get("shopdoor_id")
        if is_staff(request.user) and not signed_in_as:
            return
        customer = request.shopdoor_customer = signed_in_customer(request)
        if customer is None:
            set_user(request, AnonymousUser())  # for this request only, so that an outage empties no session
            return
        if request.user.is_authenticated:
            if customer and customer["id"] == signed_in_as and not is_staff(request.user):
                set_address(request.user, customer["email"])
                if time.monotonic() >= self.follow_at:
                    self.follow_at = time.monotonic() + 60
                    follow_changes()
                return
            sign_out(request)
        if customer and (user := user_for(customer)) and user.is_active:
            set_address(user, customer["email"])
            auth.login(request, user, user_backend())
            request.session["shopdoor_id"] = customer["id"]
            set_user(request, user)

    def process_view(self, request, view, args, kwargs):
        match, view_class = request.resolver_match, getattr(view, "view_class", object)
        name = match.url_name if NAMESPACES.search(match.namespace) else None
        pages = (page for page, (names, kind) in REPLACED.items() if name in names or issubclass(view_class, kind))
        page = next(pages, None)
        if not page or "admin" in match.app_names or is_staff(request.user):
            return None
        if page in ("login", "forgot-password"):
            if "staff" in request.GET:
                request.session["shopdoor_staff"] = True  # since a form may post to its address without the query
                return None
            if request.method == "POST" and request.session.get("shopdoor_staff"):
                return None
        back = request.GET.get("next") or request.POST.get("next") or "/"
        back = SHOP + back if back.startswith("/") else back
        query = urlencode({"next": back})
        if page in ("login", "signup") and not request.user.is_authenticated and request.shopdoor_customer != {}:
            return explain(request.shopdoor_customer, query)  # Shopdoor would send them straight back
        return redirect(f"{PAGES}/{page}?{query}")


def explain(customer, query):
    if customer is None:
        why = "Signing in does not work just now. Try again in a minute."
    elif customer["email_verified"]:
        why = "The shop cannot open an account for this address. If you work here, use the staff login."
    else:
        why = 'Confirm your address first: <a href="{0}/forgot-password?{1}">ask for a link by mail</a>'
    page = "<!doctype html><title>Sign in</title><p>" + why + '</p><a href="{0}/logout">Log out</a>'
    return HttpResponse(format_html(page, PAGES, query), status=403 if customer else 503)
