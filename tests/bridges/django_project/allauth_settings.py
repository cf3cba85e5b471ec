"""allauth with its headless API, login by code, second factors and a social provider that asks nobody."""

from bare_settings import *

INSTALLED_APPS += ["allauth", "allauth.account", "allauth.headless", "allauth.mfa"]
INSTALLED_APPS += ["allauth.socialaccount", "allauth.socialaccount.providers.dummy"]
MIDDLEWARE += ["allauth.account.middleware.AccountMiddleware"]
AUTHENTICATION_BACKENDS = [
    "django.contrib.auth.backends.ModelBackend",
    "allauth.account.auth_backends.AuthenticationBackend",
]
ACCOUNT_LOGIN_METHODS, ACCOUNT_SIGNUP_FIELDS = {"email"}, ["email*", "password1*"]
ACCOUNT_EMAIL_VERIFICATION, ACCOUNT_LOGIN_BY_CODE_ENABLED, ACCOUNT_RATE_LIMITS = "mandatory", True, False
MFA_TOTP_TOLERANCE = 1
