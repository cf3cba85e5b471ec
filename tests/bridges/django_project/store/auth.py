from django.contrib.auth.backends import BaseBackend
from django.contrib.auth.hashers import PBKDF2PasswordHasher


class QuickHasher(PBKDF2PasswordHasher):
    iterations = 1000


class LoginGuard:
    def authenticate(self, request, **credentials):
        return None


class PermissionsOnly(BaseBackend):
    pass
