"""The admin's pages. Every action and search is audited, and no page shows a link."""

from shopdoor.web.admin import access, customers, reports
from shopdoor.web.admin.blueprint import pages

__all__ = ["access", "customers", "pages", "reports"]
