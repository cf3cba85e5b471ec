"""What each bridge adds to a shop page."""

import json
import re
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlencode

from bench.tables import print_table
from tests.support.bridged import Django, WordPress
from tests.support.http import Browser
from tests.support.shop import PASSWORD, Shop, free_port

ANN, SAMPLES = "ann@example.com", 500


def _signed_in_by_the_shop(site):
    """Django's only ready login form is the admin's, so there the user is staff."""
    site.add_user(ANN, PASSWORD, staff=site.name == "django")
    browser, form = Browser(site.origin), "/wp-login.php" if site.name == "wordpress" else "/admin/login/"
    hidden = dict(re.findall(r'name="(csrfmiddlewaretoken)" value="(\w+)"', browser.get(form).text))
    fields = {"log": ANN, "pwd": PASSWORD, "username": "ann", "password": PASSWORD}
    browser.get(form, data=urlencode(hidden | fields).encode())
    return browser


def _signed_in_by_shopdoor(site, shop, port, others):
    site.add_user(ANN, PASSWORD)
    site.connect(shop, port)
    customers = shop.path / "customers.csv"
    customers.write_text(site.export())
    shop.cli("import", customers)
    customers.write_text("email\n" + "".join(f"c{number}@example.com\n" for number in range(others)))
    shop.cli("import", customers)
    shop.serve(port)
    browser = Browser(site.origin)
    browser.submit(f"{shop.home.settings.base_url}/login", email=ANN, password=PASSWORD)
    return browser


def _medians(kind, customers):
    """Two copies of the shop, one with the bridge, asked in turns."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        plain, bridged = (stack.enter_context(closing(kind(Path(folder, name)))) for name in "ab")
        port = free_port()
        shop = Shop(Path(folder, "home"), base_url=f"http://127.0.0.1:{port}/account", shop_url=bridged.origin)
        stack.enter_context(closing(shop))
        members = [_signed_in_by_the_shop(plain), _signed_in_by_shopdoor(bridged, shop, port, customers)]
        times = {browser: [] for browser in [*members, Browser(plain.origin), Browser(bridged.origin)]}
        time.sleep(3)  # PHP caches no file that has only just been written
        for _ in range(SAMPLES):
            for browser, taken in times.items():
                began = time.perf_counter()
                page = browser.get("/")
                taken.append(1000 * (time.perf_counter() - began))
                assert bool(json.loads(page.text)["user"]) == (browser in members)
    return [statistics.median(taken) for taken in times.values()]


def bridges():
    rows = []
    for kind in (WordPress, Django):
        for customers in (10_000, 100_000):
            plain, bridged, guest, bridged_guest = _medians(kind, customers)
            rows.append([kind.__name__, customers, plain, bridged, bridged - plain, bridged_guest - guest])
    header = ["", "Customers", "Signed in, without", "With the bridge", "It adds", "For a guest it adds"]
    print_table("A shop page, ms", header, rows)
