"""A Django shop with its Shopdoor, and their visitors. Tests share a pair, so each brings its own addresses."""

import itertools
import json
import re
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

from shopdoor.accounts import customers
from tests.bridges.django_site import Django
from tests.support.http import Browser
from tests.support.mail_server import MailServer
from tests.support.shop import OTHER_PASSWORD, PASSWORD, Shop, free_port

STAFF = "staff@example.com"
_visitors = itertools.count(1)


class Pair:
    def __init__(self, site, shop, port):
        self.site, self.shop, self.port = site, shop, port
        self.pages, self.users = shop.home.settings.base_url, {}

    def serve(self):
        self.process = self.shop.serve(self.port, "--workers", "1")

    @contextmanager
    def shopdoor_stopped(self):
        self.process.terminate()
        self.process.wait()
        try:
            yield
        finally:
            self.serve()

    def import_file(self, text):
        (self.shop.path.parent / "customers.csv").write_text(text)
        done = self.shop.cli("import", self.shop.path.parent / "customers.csv")
        assert done.returncode == 0, done.stdout + done.stderr

    def customer_file(self):
        done = self.shop.cli("export")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def move_in(self, count):
        """Users that the shop had before Shopdoor, for old_customer() to give out."""
        self.users = self.site.add_users([f"old{number}@example.com" for number in range(count)], PASSWORD, [STAFF])
        self.staff_pk = self.users.pop(STAFF)
        self.import_file(self.site.export())
        self.site.bridge("adopt", self.customer_file())

    def old_customer(self):
        return self.users.popitem()

    def visitor(self):
        return Visitor(self)

    def staff(self):
        visitor = self.visitor()
        assert visitor.post("/admin/login/", username="staff", password=PASSWORD).status == 302
        return visitor

    def as_admin(self, action, email):
        with self.shop.home.db.write() as tx:
            action(tx, customers.by_address(tx, email).id, 1)

    def erase(self, email):
        assert self.shop.cli("erase", email, "--yes").returncode == 0

    def has_customer(self, email):
        return bool(self.shop.sql("SELECT 1 FROM accounts WHERE email = ?", email))

    def link_mail(self, email):
        self.shop.send()
        return next(mail for mail in reversed(self.shop.server.to(email)) if "/link?" in mail.text)


@contextmanager
def connected(folder, kind="bare", settings=""):
    with ExitStack() as stack:
        site, port = stack.enter_context(closing(Django(folder / "site", kind, settings))), free_port()
        server = stack.enter_context(closing(MailServer()))
        shop = Shop(folder / "home", server, base_url=f"http://127.0.0.1:{port}/account", shop_url=site.origin)
        pair = Pair(site, stack.enter_context(closing(shop)), port)
        site.connect(shop, port)
        shop.configure()
        pair.serve()
        yield pair
        assert "Traceback" not in site.log, site.log


class Visitor(Browser):
    """Each comes from an IP address of its own, by way of a proxy."""

    def __init__(self, pair):
        super().__init__(pair.site.origin)
        self.pair, self.headers = pair, {"X-Forwarded-For": f"2001:db8:{next(_visitors):x}::1"}

    def get(self, path, headers=None, data=None):
        return super().get(path, self.headers | (headers or {}), data)

    def cookie(self, name):
        return next((cookie for cookie in self.cookies if cookie.name == name), None)

    def csrf(self):
        if not self.cookie("csrftoken"):
            self.get("/me/")
        return {"X-CSRFToken": self.cookie("csrftoken").value}

    def post(self, path, **fields):
        """To a form of the shop's."""
        return self.get(path, self.csrf(), urlencode(fields).encode())

    def post_json(self, path, **fields):
        page = self.get(path, self.csrf() | {"Content-Type": "application/json"}, json.dumps(fields).encode())
        return page.status, json.loads(page.text)

    def sees(self, *fields):
        page = json.loads(self.get("/me/").text)
        return tuple(page[field] for field in fields) if fields else page["user"]

    def at_shopdoor(self, page, **fields):
        answer = self.submit(page if "://" in page else f"{self.pair.pages}/{page}", **fields)
        assert answer.status == 302, answer.text
        return answer

    def sign_in(self, email, password=PASSWORD):
        self.at_shopdoor("login", email=email, password=password)
        return self

    def sign_up(self, email):
        self.at_shopdoor("signup", email=email)
        self.at_shopdoor(self.pair.link_mail(email).link, password=PASSWORD)
        return self

    def reset(self, email, password=OTHER_PASSWORD):
        self.at_shopdoor("forgot-password", email=email)
        self.at_shopdoor(self.pair.link_mail(email).link, password=password)
        return self

    def change_address(self, email, password=PASSWORD):
        self.at_shopdoor("change-address", email=email, password=password)
        self.at_shopdoor(self.pair.link_mail(email).link)
        return self


def target(page):
    """The page of Shopdoor's that a redirect or a refusal leads to, and its query."""
    url = page.headers["Location"] or re.search(r'href="(http[^"]+/account/[^"]+)"', page.text)[1].replace("&amp;", "&")
    return urlsplit(url).path.removeprefix("/account/"), dict(parse_qsl(urlsplit(url).query))
