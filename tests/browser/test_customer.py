"""A customer's journeys."""

from playwright.sync_api import expect

from tests.support.shop import OTHER_PASSWORD, PASSWORD

ANN, NEW = "ann@example.com", "ann@example.org"


def test_the_customers_journey(shop, server, tab):
    def newest_mail():
        shop.send()
        return server.to(ANN)[-1]

    base = shop.home.settings.base_url
    policy = tab.page.goto(f"{base}/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    tab.shows("Forgot your password?")
    tab.follow("Create an account")
    tab.shows("We will email you a link")
    tab.press("Email me a link", email="ann at example")
    tab.shows("Enter an email address like")
    tab.press("Email me a link", email="anne@example.com")
    tab.follow("Wrong address?")
    tab.press("Email me a link", email=f" {ANN} ")
    tab.press("Send it again")
    tab.shows("Check your mail")
    shop.send()
    [welcome] = server.to(ANN)
    tab.opens(welcome, "Welcome to Corner Shop")
    tab.shows("Create your password")
    tab.press("Create my account", password="password123")
    tab.shows("harder to guess")
    reveal = tab.page.get_by_role("button", name="Show password")
    assert reveal.count() == tab.javascript
    if tab.javascript:
        reveal.click()
        expect(tab.page.locator("#password")).to_have_attribute("type", "text")
    tab.press("Create my account", password=PASSWORD)
    tab.shows("You are signed in as")
    tab.press("Sign out")
    tab.page.goto(welcome.link)
    tab.shows("This link was already used")

    tab.follow("Get a new link")
    tab.page.locator("#email").fill(ANN)
    tab.shows("Enter the address of your account")
    tab.press("Email me a link")
    tab.opens(newest_mail(), "already have an account")
    tab.press("Save the new password", password=OTHER_PASSWORD)
    tab.press("Sign in", email=ANN, password=PASSWORD)
    tab.shows("is not right")
    tab.press("Sign in", password=OTHER_PASSWORD)
    tab.follow("Change password")
    tab.shows("Current password")
    tab.press("Change password", current_password=OTHER_PASSWORD, password=PASSWORD)
    tab.follow("Change email address")
    tab.shows("New email address")
    tab.press("Email me a link", email=NEW, password=PASSWORD)
    tab.opens(newest_mail(), "password was changed")
    tab.opens(server.to(NEW)[0], "The link works once")
    tab.shows("Confirm your new address")
    tab.press("Confirm the address")
    tab.shows(NEW)
    tab.opens(newest_mail(), "no longer signs in")
    tab.page.goto(f"{base}/logout-everywhere")
    tab.shows("Sign out everywhere")
    tab.page.goto(f"{base}/delete-account")
    tab.shows("Delete my account")
    tab.press("Delete my account", password=PASSWORD)
    tab.shows("Your account is deleted")
    tab.page.goto(f"{base}/nowhere")
    tab.shows("not found")
