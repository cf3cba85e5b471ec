"""What each bridge adds to a shop page, and to a sign-in through the shop's own form."""

import json
import re
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from bench.tables import print_table
from tests.bridges.django_site import Django
from tests.bridges.wordpress_site import WordPress
from tests.support.http import Browser
from tests.support.shop import PASSWORD, Shop, free_port

ANN, PAGES, SIGN_INS = "ann@example.com", 500, 30
# A page that says who is signed in, the login form, and its fields.
DOORS = {
    "wordpress": ("/", "/wp-login.php", {"log": ANN, "pwd": PASSWORD}),
    "django": ("/me/", "/accounts/login/", {"username": "ann", "password": PASSWORD}),
}


def _timed_get(browser, path, data=None):
    began = time.perf_counter()
    page = browser.get(path, data=data)
    return page, 1000 * (time.perf_counter() - began)


def _sign_in(site, browser=None):
    """The time of the form's POST."""
    browser, (_, form, fields) = browser or Browser(site.origin), DOORS[site.name]
    hidden = dict(re.findall(r'name="(csrfmiddlewaretoken)" value="(\w+)"', browser.get(form).text))
    page, taken = _timed_get(browser, form, urlencode(hidden | fields).encode())
    assert page.status == 302
    return taken


def _page(site, browser, signed_in):
    page, taken = _timed_get(browser, DOORS[site.name][0])
    assert bool(json.loads(page.text)["user"]) == signed_in
    return taken


def _connect(site, shop, port, others):
    site.connect(shop, port)
    customers = shop.path / "customers.csv"
    for text in (site.export(), "email\n" + "".join(f"c{number}@example.com\n" for number in range(others))):
        customers.write_text(text)
        assert shop.cli("import", customers).returncode == 0
    shop.serve(port)


def _medians(timers, rounds):
    """In turns, so that a slow moment falls on all alike."""
    return map(statistics.median, zip(*([timer() for timer in timers] for _ in range(rounds)), strict=True))


def _measure(kind, customers):
    """Two copies of the shop, one with the bridge."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        sites = [stack.enter_context(closing(kind(Path(folder, name)))) for name in ("plain", "bridged")]
        port = free_port()
        shop = Shop(Path(folder, "home"), base_url=f"http://127.0.0.1:{port}/account", shop_url=sites[1].origin)
        stack.enter_context(closing(shop))
        for site in sites:
            site.add_user(ANN, PASSWORD)
        _connect(sites[1], shop, port, customers)
        pages = []
        for signed_in in (True, False):
            for site in sites:
                browser = Browser(site.origin)
                if signed_in:
                    _sign_in(site, browser)
                pages.append(partial(_page, site, browser, signed_in))
        time.sleep(3)  # PHP caches no file that has only just been written
        return *_medians(pages, PAGES), *_medians([partial(_sign_in, site) for site in sites], SIGN_INS)


def bridges():
    pages, sign_ins = [], []
    for kind in (WordPress, Django):
        for customers in (10_000, 100_000):
            plain, bridged, guest, bridged_guest, *forms = _measure(kind, customers)
            pages.append([kind.__name__, customers, plain, bridged, bridged - plain, bridged_guest - guest])
            sign_ins.append([kind.__name__, customers, *forms])
    header = ["", "Customers", "Signed in, without", "With the bridge", "It adds", "For a guest it adds"]
    print_table("A shop page, ms", header, pages)
    print_table("A sign-in through the shop's own form, ms", ["", "Customers", "Without", "With the bridge"], sign_ins)
