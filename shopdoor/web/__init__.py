"""The pages, and what a Flask shop imports. No SQL here."""

from shopdoor.web.factory import create_app, mount
from shopdoor.web.shop import Customer, current_customer

__all__ = ["Customer", "create_app", "current_customer", "mount"]
