"""A demo whose home is kept."""

import re
from urllib.parse import urlencode

from tests.support.http import Browser
from tests.support.shop import PASSWORD, form_of, wait_for

ANN = "ann@example.com"


def test_the_demo_starts_again_in_its_own_home_and_no_other(shop, tmp_path):
    home = tmp_path / "demo"
    for words in ("Create your password", "Choose a new password"):  # the account lasts
        demo = shop.start("-m", "shopdoor", "demo", "--home", home)
        banner = "".join(demo.stdout.readline() for _ in range(4))
        signup, mailbox = re.findall(r"http://127\.0\.0\.1:\S+", banner)
        browser = Browser(signup)
        browser.submit(signup, email=ANN)
        mail = wait_for(
            lambda page=mailbox: re.search(r'(?s)href="[^"]+(/link\?t=\w+)".*>(\d{8})<', Browser(page).get(page).text)
        )
        link = browser.get(
            "/check-mail", data=urlencode(form_of(browser.get("/check-mail"), code=mail[2])["data"]).encode()
        ).headers["Location"]
        assert link == mail[1]
        assert words in browser.get(link).text
        assert browser.submit(link, password=PASSWORD).status == 302
        demo.terminate()
        assert demo.wait(10) == 0
    settings = home / "settings.env"
    settings.write_text(re.sub("(?m)^(SHOPDOOR_BASE_URL=).*", r"\1https://shop.example.com", settings.read_text()))
    for real in (home, shop.path):
        refused = shop.start("-m", "shopdoor", "demo", "--home", real)
        assert "never overwrites" in refused.communicate(timeout=60)[0]
