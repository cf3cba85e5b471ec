"""Debian's WordPress and a Django project, each with the bridge that `shopdoor connect` writes."""

import json
import re
import socket
import tempfile
from contextlib import closing
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from shopdoor.accounts import customers
from shopdoor.home import last_heartbeat
from tests.support.bridged import Django, WordPress
from tests.support.http import Browser
from tests.support.shop import OTHER_PASSWORD, PASSWORD, ROOT, free_port

ANN, BOB, NEW = "o'hara@example.com", "bob@example.com", "new@example.com"
OLD_PASSWORD = 'ann\'s "old" password'
DOORS = {
    "wordpress": {
        "login": "/wp-login.php?redirect_to=",
        "signup": "/wp-login.php?action=register&redirect_to=",
        "forgot-password": "/wp-login.php?action=lostpassword&redirect_to=",
    },
    "django": {
        "login": "/accounts/login/?next=",
        "signup": "/accounts/signup/?next=",
        "forgot-password": "/accounts/password_reset/?next=",
        "change-password": "/accounts/password_change/?next=",
    },
}


@pytest.fixture(scope="module", params=[WordPress, Django])
def running_site(request):
    with tempfile.TemporaryDirectory() as folder, closing(request.param(folder)) as site:  # short, for a socket's path
        yield site


@pytest.fixture
def site(running_site, shop):
    running_site.clear()
    running_site.steps = running_site.connect(shop, shop.port)
    shop.process = shop.serve(shop.port, "--workers", "1")
    yield running_site
    log = (running_site.folder / "server.log").read_text()
    assert not re.search(r"Traceback|shopdoor\.php|database error|mail: ", log), log


@pytest.fixture
def shop(make_shop, running_site):
    port = free_port()
    shop = make_shop(base_url=f"http://127.0.0.1:{port}/account", shop_url=running_site.origin)
    shop.port = port
    return shop


class Customer(Browser):
    def __init__(self, site, shop):
        super().__init__(site.origin)
        self.shop, self.pages = shop, shop.home.settings.base_url

    def sees(self, *fields):
        page = json.loads(self.get("/").text)
        return tuple(page[field] for field in fields) if fields else page["user"]

    def sign_in(self, email, password=PASSWORD):
        assert self.submit(f"{self.pages}/login", email=email, password=password).status == 302
        return self

    def use_link(self, email, **fields):
        self.shop.send()
        mail = next(mail for mail in reversed(self.shop.server.to(email)) if "/link?" in mail.text)
        assert self.submit(mail.link, **fields).status == 302
        return self

    def sign_up(self, email):
        self.submit(f"{self.pages}/signup", email=email)
        return self.use_link(email, password=PASSWORD)

    def reset(self, email, password=OTHER_PASSWORD):
        self.submit(f"{self.pages}/forgot-password", email=email)
        return self.use_link(email, password=password)

    def change_address(self, email, password=PASSWORD):
        self.submit(f"{self.pages}/change-address", email=email, password=password)
        return self.use_link(email)


@pytest.fixture
def visitor(site, shop):
    return lambda: Customer(site, shop)


def import_file(shop, text):
    (shop.path.parent / "customers.csv").write_text(text)
    done = shop.cli("import", shop.path.parent / "customers.csv")
    assert done.returncode == 0, done.stdout + done.stderr


def as_admin(shop, action, email):
    with shop.home.db.write() as tx:
        action(tx, customers.by_address(tx, email).id, 1)


def test_from_export_to_erasure(site, shop, visitor):
    user = site.add_user(ANN, OLD_PASSWORD)
    site.add_user("staff@example.com", PASSWORD, staff=True)
    import_file(shop, site.export())
    assert shop.column("SELECT email FROM accounts") == [ANN]
    assert not site.accepts_password(user, OLD_PASSWORD)

    ann = visitor()
    ann.get("/?add=tea")
    login = ann.get(DOORS[site.name]["login"] + "/?page=2").headers["Location"]
    assert ann.submit(login, email=ANN, password=OLD_PASSWORD).headers["Location"] == f"{site.origin}/?page=2"
    for _ in ("signs in", "stays in"):
        assert ann.sees("user", "email", "orders", "basket") == (user, ANN, 1, "tea")
    assert last_heartbeat(shop.path, "shop_asked", shop.now())

    ann.change_address(NEW, OLD_PASSWORD)
    site.follow_changes()
    assert site.state()[0][user] == NEW

    elsewhere = visitor().reset(NEW)
    assert ann.sees("user", "basket") == (None, "tea")
    assert elsewhere.sign_in(NEW, OTHER_PASSWORD).sees("user", "orders") == (user, 1)

    as_admin(shop, customers.disable, NEW)
    assert elsewhere.sees() is None
    site.follow_changes()
    as_admin(shop, customers.enable, NEW)
    assert ann.sign_in(NEW, OTHER_PASSWORD).sees() == user

    logout = ann.get(*ann.sees("logout")).headers["Location"]
    assert ann.submit(logout).headers["Location"] == f"{site.origin}/"
    assert ann.sees("user", "basket") == (None, "tea")

    assert shop.cli("erase", NEW, "--yes").returncode == 0
    site.follow_changes()
    emails, orders = site.state()
    assert (emails.get(user, ""), orders) == ("", 2)
    again, orders = visitor().sign_up(NEW).sees("user", "orders")
    assert again not in (None, user) and orders == 0


def test_changes_reach_customers_who_never_came_back_to_the_shop(site, shop, visitor):
    ann, bob = site.add_user(ANN, PASSWORD), site.add_user(BOB, PASSWORD)
    import_file(shop, site.export())
    moved = visitor().sign_in(ANN).change_address(NEW)
    shop.cli("erase", BOB, "--yes")
    assert visitor().sign_up(ANN).sees("email", "orders") == (ANN, 0)  # whoever has her old address now
    emails, orders = site.state()
    assert (emails[ann], emails.get(bob, ""), orders) == (NEW, "", 2)
    assert moved.sees() == ann


def test_neither_an_id_nor_an_unverified_address_is_enough(site, shop, visitor):
    ann, bob, cy = (site.add_user(email, PASSWORD) for email in (ANN, BOB, "cy@example.com"))
    password_hash = site.export().splitlines()[1].split(",")[2]
    rows = [(ann, NEW), (bob, "gone@example.com"), ("x-9", BOB), (cy, "CY@example.com")]
    import_file(shop, "id,email,password\n" + "".join(f"{id},{email},{password_hash}\n" for id, email in rows))
    shop.cli("erase", "gone@example.com", "--yes")

    stranger, orders = visitor().sign_in(NEW).sees("user", "orders")
    assert stranger not in (None, ann) and orders == 0
    assert visitor().sign_in("cy@example.com").sees() == cy

    unverified = visitor().sign_in(BOB)
    assert unverified.sees() is None
    refused = unverified.get(DOORS[site.name]["login"])
    assert refused.status == 403 and "/account/forgot-password" in refused.text
    assert visitor().reset(BOB).sign_in(BOB, OTHER_PASSWORD).sees("user", "orders") == (bob, 1)
    assert site.state()[0][ann] == ANN


def test_staff_keep_their_own_login_and_are_never_linked(site, shop, visitor):
    staff = site.add_user(BOB, PASSWORD, staff=True)
    assert visitor().sign_up(BOB).sees() is None
    shop.cli("erase", BOB, "--yes")
    site.follow_changes()

    bob = visitor()
    login = bob.get("/wp-admin/" if site.name == "wordpress" else "/admin/").headers["Location"]
    form = bob.get(login).text
    fields = dict(re.findall(r'name="(csrfmiddlewaretoken)" value="(\w+)"', form))
    fields |= {"log": BOB, "pwd": PASSWORD, "username": "bob", "password": PASSWORD}
    assert bob.get(urlsplit(login).path, data=urlencode(fields).encode()).status == 302
    assert bob.sees() == staff
    assert bob.sign_up(NEW).sees() == staff

    promoted = site.add_user(ANN, PASSWORD)
    ann = visitor().sign_up(ANN)
    assert ann.sees() == promoted
    site.promote(promoted)
    assert ann.sees() is None
    ann.change_address("private@example.com")
    assert ann.sees() == ann.sees() not in (None, promoted)


def test_the_shops_forms_lead_to_shopdoors(site, visitor):
    guest = visitor()
    for page, door in DOORS[site.name].items():
        target = urlsplit(guest.get(door + "/basket").headers["Location"])
        assert (target.path, parse_qs(target.query)) == (f"/account/{page}", {"next": [f"{site.origin}/basket"]})


def test_a_silent_shopdoor_makes_guests_and_a_guest_makes_no_call(site, shop, visitor):
    ann = visitor().sign_up(ANN)
    ann.get("/?add=tea")
    user = ann.sees()
    shop.process.terminate()
    shop.process.wait()
    with socket.create_server(("127.0.0.1", shop.port)) as silent:
        silent.setblocking(False)
        guest = visitor()
        guest.get("/?add=tea")
        assert guest.sees() is None
        with pytest.raises(BlockingIOError):
            silent.accept()
        assert ann.sees() is None
        assert ann.get(DOORS[site.name]["login"]).status == 503
    shop.serve(shop.port, "--workers", "1")
    assert ann.sees("user", "basket") == (user, "tea")


def test_the_shop_follows_on_after_a_restore(site, shop, visitor, tmp_path):
    user = visitor().sign_up(ANN).sees()
    shop.process.terminate()
    shop.process.wait()
    shop.home.close()
    for command in (["backup", tmp_path / "b.zip"], ["erase", ANN], ["restore", tmp_path / "b.zip"]):
        assert shop.cli(*command, "--yes").returncode == 0
    shop.serve(shop.port, "--workers", "1")
    site.follow_changes()
    assert site.state()[0].get(user, "") == ""


def test_the_manual_has_the_commands_that_connect_prints(site):
    manual = (ROOT / f"docs/{site.name}.md").read_text()
    commands = re.findall(r"^ +(.*(?:export|follow_changes|Middleware\").*)$", site.steps, re.M)
    assert commands and all(re.sub(r"127[.\d:]+", "shop.example.com", each) in manual for each in commands)


@pytest.mark.parametrize("running_site", [WordPress], indirect=True)
def test_wordpress_wants_its_nonce_and_keeps_shopdoors_address(site, visitor):
    ann, me = visitor().sign_up(ANN), "/?rest_route=/wp/v2/users/me"
    assert ann.get(me).status == 401  # the very request that signs her in
    user, nonce = ann.sees("user", "nonce")
    changed = ann.get(me, {"X-WP-Nonce": nonce}, urlencode({"email": BOB, "first_name": "Ann"}).encode())
    assert (changed.status, site.state()[0][user]) == (200, ANN)
    assert "/account/change-password?next=" in ann.get("/wp-admin/profile.php").text
    ann.cookies.clear("127.0.0.1", "/", "shopdoor")
    assert ann.get(me, {"X-WP-Nonce": nonce}).status in (401, 403)
    assert ann.get("/wp-admin/profile.php").status == 302


@pytest.mark.parametrize("running_site", [WordPress], indirect=True)
def test_erasing_takes_the_name_off_every_comment(site, shop, visitor):
    bob = visitor().sign_up(BOB)
    user = bob.sees()
    ids = [
        site.evaluate(
            f"""echo wp_insert_comment(['user_id' => {author}, 'comment_author' => 'Bob', 'comment_post_ID' => 1,
                'comment_author_email' => '{email}', 'comment_approved' => '{status}',
                'comment_author_url' => 'https://bob.example', 'comment_agent' => 'Bob']);"""
        )
        for author, email, status in [(user, BOB, 1), (user, BOB, "spam"), (0, NEW, 0), (0, "other@example.com", 1)]
    ]
    bob.change_address(NEW).sees()
    shop.cli("erase", NEW, "--yes")
    # WooCommerce hides its reviews from WordPress's queries for comments.
    site.evaluate("add_filter('comments_pre_query', fn() => []); do_action('shopdoor_follow');")
    comments = json.loads(site.evaluate("echo json_encode(array_map('get_comment', array_slice($argv, 1)));", *ids))
    left = [(each["comment_author"], each["comment_author_email"], each["user_id"]) for each in comments]
    assert left == [("Anonymous", "", "0")] * 3 + [("Bob", "other@example.com", "0")]
    assert "bob" not in json.dumps(comments[:3]).lower()


@pytest.mark.parametrize("running_site", [Django], indirect=True)
def test_django_keeps_other_signups_the_staff_login_and_the_way_back(site, visitor):
    assert visitor().get("/news/").status == 200
    staff, bob = site.add_user(BOB, PASSWORD, staff=True), visitor()
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', bob.get("/admin/login/").text)[1]
    form = urlencode({"csrfmiddlewaretoken": token, "username": "bob", "password": PASSWORD}).encode()
    assert "/account/login" in bob.get("/accounts/login/", data=form).headers["Location"]
    assert bob.get("/accounts/password_reset/?staff").status == 200
    bob.get("/accounts/login/", data=form)
    assert bob.sees() == staff
    newcomer = visitor().sign_up(NEW).sees()
    assert site.evaluate(f"print(User.objects.get(pk={newcomer}).has_usable_password())") == "True\n"
