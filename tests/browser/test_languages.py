"""The main journeys on a phone, in German and Japanese."""

import re

import pytest
from babel.messages.pofile import read_po

from shopdoor.languages import PLACEHOLDER, SHIPPED
from tests.support.shop import OTHER_PASSWORD, PASSWORD

ANN, NEW = "ann@example.com", "ann@example.org"
_WORDS = """() => [document.title, document.body.innerText,
    ...[...document.querySelectorAll("[aria-label]")].map(each => each.ariaLabel)].join(" ")"""


@pytest.fixture
def settings():
    links = {"terms_url": "https://shop.example/terms", "privacy_url": "https://shop.example/privacy"}
    return {"languages": "en,de,ja", "logo": "dark.png", "time_zone": "Europe/Berlin", **links}


def words_of(text):
    return set(re.findall("[A-Za-z]{3,}", re.sub(rf"{PLACEHOLDER.pattern}|https://\S+|[\w.]+@[\w.]+", "", text)))


@pytest.mark.parametrize("tab", [("phone", True)], indirect=True)
@pytest.mark.parametrize("code", ["de", "ja"])
def test_the_journey_has_no_english(shop, server, tab, code):
    with (SHIPPED / f"{code}.po").open("rb") as file:
        catalogue = read_po(file)
    allowed = words_of(" ".join(str(each.string) for each in catalogue if each.id) + " Corner Shop CET CEST gmail com")
    months = catalogue.locale.months["format"]["wide"].values()

    def _(phrase):
        return max(PLACEHOLDER.split(catalogue[phrase].string), key=len).strip()

    def shows(phrase):
        tab.shows(_(phrase))
        assert tab.page.locator("html").get_attribute("lang") == code
        assert words_of(tab.page.evaluate(_WORDS)) - allowed - words_of(" ".join(months)) == set()

    def opens(address, phrase):
        shop.send()
        tab.page.context.clear_cookies()  # as in the mail program's own browser
        tab.opens(server.to(address)[-1], _(phrase))

    base = shop.home.settings.base_url
    tab.page.goto(f"{base}/?lang={code}")
    shows("Forgot your password?")
    tab.follow(_("Create an account"))
    tab.press(_("Email me a link"), email="ann")
    shows("Enter an email address like name@example.com.")
    tab.press(_("Email me a link"), email="ann@gmial.com")
    shows("Did you mean %(domain)s?")
    tab.follow(_("Wrong email address?"))
    tab.press(_("Email me a link"), email=ANN)
    opens(ANN, "Confirm and choose a password")
    tab.press(_("Create my account"), password="passwort123")
    shows("This is too close to a common password, word or name.")
    tab.press(_("Create my account"), password=PASSWORD)
    tab.follow(_("Change password"))
    shows("Current password")
    tab.page.goto(f"{base}/change-address")
    tab.press(_("Email me a link"), email=NEW, password=PASSWORD)
    shows("Check your mail")
    tab.follow(_("Back to my account"))
    shows("Cancel the change")
    opens(NEW, "Confirm this email address")
    shows("Confirm your new email address")
    tab.press(_("Confirm the email address"), password=PASSWORD)
    shows("Your email address is changed. Use the new one to sign in.")
    tab.page.goto(server.to(NEW)[0].link[:-3])
    shows("This link does not work")
    tab.follow(_("Get a new link"))
    shows("If you have no account, the link creates one.")
    tab.press(_("Email me a link"), email=NEW)
    opens(NEW, "Choose a new password")
    tab.press(_("Save the new password"), password=OTHER_PASSWORD)
    tab.follow(_("Delete my account"))
    shows("Delete my account")
    tab.press(_("Delete my account"), password=OTHER_PASSWORD)
    shows("Your account is deleted.")
    tab.page.goto(f"{base}/nowhere")
    shows("Page not found")
