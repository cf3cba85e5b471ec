"""django-allauth with a mail queue, in one file. As a script it is manage.py; `seed N` makes the database."""

import datetime
import os
import sys

import django
from django.conf import settings

QUEUE, TUNED = os.environ["QUEUE"], os.environ["TUNED"] == "1"
TUNING = {
    "CONN_MAX_AGE": None,
    "OPTIONS": {"timeout": 20, "transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode = WAL"},
}
settings.configure(
    SECRET_KEY="benchmark",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"} | (TUNING if TUNED else {})},
    INSTALLED_APPS=[
        *(f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions", "messages")),
        *("allauth", "allauth.account", QUEUE),
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "allauth.account.middleware.AccountMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {"context_processors": ["django.template.context_processors.request"]},
        }
    ],
    AUTHENTICATION_BACKENDS=["allauth.account.auth_backends.AuthenticationBackend"],
    ACCOUNT_LOGIN_METHODS={"email"},
    ACCOUNT_SIGNUP_FIELDS=["email*", "password1*"],
    ACCOUNT_EMAIL_VERIFICATION="mandatory",
    ACCOUNT_RATE_LIMITS=False,
    EMAIL_BACKEND="mailer.backend.DbBackend" if QUEUE == "mailer" else "post_office.EmailBackend",
    EMAIL_HOST="127.0.0.1",
    EMAIL_PORT=int(os.environ["SMTP_PORT"]),
    DEFAULT_FROM_EMAIL="shop@example.com",
    POST_OFFICE={
        "MAX_RETRIES": 2,
        "RETRY_INTERVAL": datetime.timedelta(0),
        "THREADS_PER_PROCESS": int(os.environ.get("CONNECTIONS", 5)),
    },
)
django.setup()

from allauth.account.models import EmailAddress  # noqa: E402
from django.contrib.auth.hashers import make_password  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command, execute_from_command_line  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.urls import include, path  # noqa: E402

urlpatterns = [path("", include("allauth.urls"))]

if __name__ != "__main__":
    app = get_wsgi_application()
elif sys.argv[1] == "seed":
    call_command("migrate", verbosity=0)
    password = make_password("benchmark")
    users = (User(username=n, email=f"c{n}@example.com", password=password) for n in range(int(sys.argv[2])))
    EmailAddress.objects.bulk_create(
        EmailAddress(user=user, email=user.email, verified=True, primary=True)
        for user in User.objects.bulk_create(users)
    )
else:
    execute_from_command_line()
