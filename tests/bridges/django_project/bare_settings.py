"""What `django-admin startproject` writes, with a quick hash and an app that has orders."""

from pathlib import Path

BASE_DIR = Path(__file__).parent
SECRET_KEY, ALLOWED_HOSTS = "for tests", ["127.0.0.1"]
ROOT_URLCONF, STATIC_URL, LOGIN_REDIRECT_URL = "store.urls", "/static/", "/"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = [
    "store",
    *(f"django.contrib.{app}" for app in ["admin", "auth", "contenttypes", "sessions", "messages", "staticfiles"]),
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
CONTEXT_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": CONTEXT_PROCESSORS},
    }
]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "db.sqlite3"}}
PASSWORD_HASHERS = ["store.auth.QuickHasher", "django.contrib.auth.hashers.Argon2PasswordHasher"]
EMAIL_BACKEND, EMAIL_FILE_PATH = "django.core.mail.backends.filebased.EmailBackend", BASE_DIR / "mail"
LOGGING = {"version": 1, "handlers": {"log": {"class": "logging.StreamHandler"}}, "root": {"handlers": ["log"]}}


class NoMigrations(dict):
    """Tables made straight from the models, which for Oscar is ten times as quick."""

    def __contains__(self, app):
        return True

    def __missing__(self, app):
        return None


MIGRATION_MODULES = NoMigrations()
