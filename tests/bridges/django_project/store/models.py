import secrets

from django.conf import settings
from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models


class Order(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="store_orders")


class Members(BaseUserManager):
    def create_user(self, email, password=None):
        member = self.model(email=email, card=secrets.token_hex(4))
        member.set_password(password)
        member.save()
        return member


class Member(AbstractBaseUser):
    """A user model with no user name, whose manager fills a unique field."""

    email = models.EmailField(unique=True, max_length=40)
    card = models.CharField(unique=True, max_length=8)
    is_active = models.BooleanField(default=True)

    objects = Members()
    USERNAME_FIELD = "email"
