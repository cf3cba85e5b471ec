"""Debian's WordPress with the plugin that `shopdoor connect` writes, behind a page cache.

The tests share one shop and one Shopdoor, so each has its own addresses.
"""

import getpass
import html
import itertools
import json
import os
import re
import shutil
import socket
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from shopdoor.accounts import customers
from tests.bridges.wordpress_site import WordPress
from tests.support.http import Browser
from tests.support.mail_server import MailServer
from tests.support.shop import OTHER_PASSWORD, PASSWORD, ROOT, Shop, free_port

SOURCE = ROOT / "shopdoor/bridges/wordpress"
AWKWARD_PASSWORD = ' ann\'s "café" \\ password '
NUMBERS = itertools.count(1)


def address(name="ann"):
    return f"{name}{next(NUMBERS)}@example.com"


class Connected(WordPress):
    """The shop together with its Shopdoor."""

    def __init__(self, folder, server):
        self.shopdoor_port = free_port()
        super().__init__(Path(folder, "shop"), self.shopdoor_port)
        self.shop = Shop(Path(folder, "home"), server, base_url=f"{self.origin}/account", shop_url=self.origin)
        self.stack.callback(self.shop.close)
        self.connect(self.shop, self.shopdoor_port)
        self.start_shopdoor()

    def start_shopdoor(self):
        self.process = self.shop.serve(self.shopdoor_port, "--workers", "1")

    @contextmanager
    def shopdoor_stopped(self):
        self.process.terminate()
        self.process.wait()
        try:
            yield
        finally:
            self.start_shopdoor()

    def cli(self, *args):
        done = self.shop.cli(*args)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def import_file(self, text):
        (self.folder / "customers.csv").write_text(text)
        self.cli("import", self.folder / "customers.csv")

    def exported(self, *emails):
        header, *rows = self.export().splitlines(keepends=True)
        return header + "".join(row for row in rows if row.split(",")[1] in emails)

    def move_in(self, email, password=PASSWORD):
        user = self.add_user(email, password)
        self.import_file(self.exported(email))
        return user

    def as_admin(self, action, email):
        with self.shop.home.db.write() as tx:
            action(tx, customers.by_address(tx, email).id, 1)

    def hash_of(self, user):
        return self.evaluate(f"echo get_userdata({user})->user_pass;")

    def age_confirmation(self, user, minutes):
        self.evaluate(
            f"""$older = fn($session) => ['shopdoor_confirmed' => time() - {minutes} * 60] + $session;
            update_user_meta({user}, 'session_tokens', array_map($older, get_userdata({user})->session_tokens));"""
        )


@pytest.fixture(scope="module")
def running_site():
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())  # short, for a socket's path
        yield stack.enter_context(closing(Connected(folder, stack.enter_context(closing(MailServer())))))


@pytest.fixture
def site(running_site):
    for name in ("server", "mail", "created"):
        (running_site.folder / f"{name}.log").write_text("")
    yield running_site
    log = "\n".join(running_site.noted("server"))
    assert not re.search(r"shopdoor(-passwords)?\.php|Shopdoor:|database error|Fatal", log), log


class Visitor(Browser):
    """It follows redirects, and comes from an IP address of its own."""

    def __init__(self, site):
        super().__init__(site.origin)
        self.site, self.ip = site, "10.0.{}.{}".format(*divmod(next(NUMBERS), 256))

    def get(self, path, headers=None, data=None):
        return super().get(path, {"X-Forwarded-For": self.ip} | (headers or {}), data)

    def follow(self, page):
        for _ in range(5):
            if page.status != 302:
                return page
            self.url = page.headers["Location"]
            page = self.get(self.url)
        raise AssertionError(f"a loop at {self.url}")

    def post(self, path, **fields):
        return self.get(path, data=urlencode(fields).encode())

    def open(self, path):
        return self.follow(self.get(path))

    def link(self, page, words):
        return html.unescape(re.search(rf'href="([^"]+)"[^>]*>{words}', page.text)[1])

    def sees(self, *fields):
        page = json.loads(self.get("/").text)
        return tuple(page[field] for field in fields) if fields else page["user"]

    def log_in(self, login, password=PASSWORD):
        return self.post("/wp-login.php", log=login, pwd=password, redirect_to="/")

    def sign_in(self, login, password=PASSWORD):
        page = self.log_in(login, password)
        assert page.status == 302, notice(page)
        return self

    def use_link(self, email, **fields):
        self.site.shop.send()
        mail = next(mail for mail in reversed(self.site.shop.server.to(email)) if "/link?" in mail.text)
        self.page = self.follow(self.submit(mail.link, **fields))
        if "elsewhere" in self.url:  # than where the link was asked for
            self.page = self.open(self.link(self.page, "Back to the shop"))
        return self

    def sign_up(self, email, password=PASSWORD):
        self.submit("/account/signup?next=/", email=email)
        return self.use_link(email, password=password)

    def reset(self, email, password=OTHER_PASSWORD):
        self.submit("/account/forgot-password?next=/", email=email)
        return self.use_link(email, password=password)

    def change_address(self, email):
        self.submit("/account/change-address?next=/", email=email, password=PASSWORD)
        return self.use_link(email)

    def forget(self, prefix):
        for cookie in [cookie for cookie in self.cookies if cookie.name.startswith(prefix)]:
            self.cookies.clear(cookie.domain, cookie.path, cookie.name)


@pytest.fixture
def visitor(site):
    return lambda: Visitor(site)


@pytest.fixture
def owner(site, visitor):
    site.add_user(email := address("owner"), PASSWORD, staff=True)
    return visitor().sign_in(email)


def notice(page):
    return " ".join(re.findall(r'(?s)(?:id="login_error"|class="message"|class="notice")>(.*?)</(?:div|p)>', page.text))


def query_of(url):
    return {name: value for name, [value] in parse_qs(urlsplit(url).query).items()}


def nonce_in(page, name="_wpnonce"):
    return re.search(rf'name="{name}" value="(\w+)"', page.text)[1]


# Signing in


def test_the_shops_own_forms_admit_customers_and_staff(site, visitor):
    ann, bob = address("o'hara+tea"), address("bob")
    user, staff = site.move_in(ann, AWKWARD_PASSWORD), site.add_user(bob, OTHER_PASSWORD, staff=True)
    name = site.evaluate(f"echo get_userdata({user})->user_login;")
    tries = [(ann, AWKWARD_PASSWORD, user), (name, AWKWARD_PASSWORD, user), (bob, OTHER_PASSWORD, staff)]
    for login, password, expected in tries:
        assert visitor().sign_in(login, password).sees("user", "orders") == (expected, 1)
        by_theme = visitor()
        by_theme.post("/", who=login, word=password)
        assert by_theme.sees() == expected
    assert json.loads(visitor().sign_in(ann, AWKWARD_PASSWORD).get("/account/session").text)["email"] == ann
    assert site.noted("mail") == site.noted("created") == []


def test_an_international_domain_is_taken_as_typed(visitor):
    browser = visitor()
    browser.submit("/account/signup?next=/", email="ann@müller.example")
    user = browser.use_link("ann@xn--mller-kva.example", password=PASSWORD).sees()
    assert user and visitor().sign_in("ann@müller.example").sees() == user


def test_no_form_tells_who_is_a_customer(site, visitor):
    imported, linked, disabled, left_behind = emails = [address() for _ in range(4)]
    site.move_in(imported), site.add_user(left_behind, PASSWORD)
    visitor().sign_up(linked), visitor().sign_up(disabled)
    site.as_admin(customers.disable, disabled)
    site.evaluate("update_option('using_application_passwords', true);")

    def answers(login):
        browser = visitor()
        pages = [
            browser.log_in(login, "wrong"),
            browser.post("/", who=login, word="wrong"),
            browser.post("/wp-login.php?action=lostpassword", user_login=login),
        ]
        seen = repr([(page.status, page.headers["Location"], page.text) for page in pages] + [len(browser.cookies)])
        return seen.replace(login, "").replace(login.replace("@", "%40"), "")

    before = site.shop.events.count("sign_in_failed")
    assert len({answers(email) for email in [*emails, address()]}) == 1
    assert len({answers(name) for name in ("u-" + imported.partition("@")[0], "u-nobody")}) == 1
    assert site.shop.events.count("sign_in_failed") == before + 14  # so each took the same steps
    assert "is not right" in notice(visitor().log_in(left_behind))  # WordPress's own password opens nothing
    assert site.noted("mail") == []

    by_api = """add_filter('application_password_is_api_request', '__return_true');
        add_filter('wp_is_application_passwords_available', '__return_true');
        echo json_encode(wp_authenticate_application_password(null, $argv[1], 'wrong'));"""
    assert site.evaluate(by_api, linked) == site.evaluate(by_api, address())


def test_guesses_count_against_the_visitor(site, visitor):
    user, guesser = visitor().sign_up(ann := address()).sees(), visitor()
    for _ in range(site.shop.home.settings.client_limit):
        guesser.log_in(address())
    assert "Too many tries" in notice(guesser.log_in(address()))
    assert visitor().sign_in(ann).sees() == user


def test_a_plugin_can_ask_for_the_password_again(site, visitor):
    user = visitor().sign_up(address()).sees()
    check = f"echo (int) wp_check_password($argv[1], get_userdata({user})->user_pass, {user});"
    assert [site.evaluate(check, password) for password in (PASSWORD, OTHER_PASSWORD)] == ["1", "0"]


def test_the_page_cache_neither_leaks_a_customer_nor_hides_one(site, visitor):
    shutil.rmtree(site.folder / "cache")
    (site.folder / "cache").mkdir()
    ann = visitor().sign_up(email := address())
    user = ann.sees()
    ann.forget("wordpress")
    ann.get("/")  # with Shopdoor's cookie alone, which the cache does not know
    guest = visitor()
    page = guest.get("/")
    assert page.headers["X-Cache"] == "HIT" and email not in page.text and not guest.cookies

    assert ann.open("/wp-login.php") and ann.sees() == user
    assert visitor().sign_in(email).sees() == user
    at_shopdoor = visitor()
    at_shopdoor.follow(at_shopdoor.submit("/account/login", email=email, password=PASSWORD))
    assert (at_shopdoor.url.rstrip("/"), at_shopdoor.sees()) == (site.origin, user)
    assert guest.sees() is None


@pytest.mark.parametrize("by_form", [True, False])
def test_a_sign_in_lasts_as_long_as_shopdoors(visitor, by_form):
    ann = visitor().sign_up(email := address())
    ann = visitor().sign_in(email) if by_form else ann
    ann.cookies.clear_session_cookies()
    assert ann.sees("email") == (email,)
    cookies = {cookie.name.rstrip("0123456789abcdef"): cookie for cookie in ann.cookies}
    valid_until = int(cookies["wordpress_logged_in_"].value.split("%7C")[1])
    assert abs(valid_until - cookies["shopdoor"].expires) < 600 < valid_until - time.time()


def test_a_sign_in_ends_with_shopdoors(site, visitor):
    ann = visitor().sign_up(email := address())
    user, nonce = ann.sees("user", "nonce")
    elsewhere = visitor().reset(email)
    assert ann.get("/?rest_route=/wp/v2/users/me", {"X-WP-Nonce": nonce}).status in (401, 403)
    assert (ann.sees(), elsewhere.sees()) == (None, user)
    site.as_admin(customers.disable, email)
    assert elsewhere.get("/wp-admin/profile.php").status == 302 and elsewhere.sees() is None
    site.as_admin(customers.enable, email)

    token = {cookie.name: cookie.value for cookie in ann.sign_in(email, OTHER_PASSWORD).cookies}["shopdoor"]
    ann.open(*ann.sees("logout"))
    assert ann.sees() is None
    assert visitor().get("/account/session", {"Cookie": f"shopdoor={token}"}).status == 401


def test_while_shopdoor_is_away(site, visitor):
    recent, earlier, leaving = (visitor().sign_up(address()) for _ in range(3))
    (user, email), earlier_user = recent.sees("user", "email"), earlier.sees()
    site.age_confirmation(user, 14), site.age_confirmation(earlier_user, 17)
    site.add_user(staff := address(), PASSWORD, staff=True)
    with site.shopdoor_stopped():
        assert (recent.sees(), earlier.sees()) == (user, None)
        for page in [
            earlier.open("/wp-login.php"),
            visitor().log_in(email),
            visitor().open("/wp-login.php?action=register"),
            (guest := visitor()).follow(guest.post("/wp-login.php?action=lostpassword", user_login=email)),
            recent.open(recent.link(recent.get("/wp-admin/profile.php"), "Change password")),
        ]:
            assert page.status == 200 and "do not work just now" in notice(page)
        assert visitor().sign_in(staff).sees()
        leaving.open(*leaving.sees("logout"))

        with socket.create_server(("127.0.0.1", site.shopdoor_port)) as silent:
            silent.setblocking(False)
            assert visitor().get("/?uncached").status == visitor().get("/wp-login.php").status == 200
            with pytest.raises(BlockingIOError):  # a guest costs no call
                silent.accept()
            assert recent.sees() == user
    assert (recent.sees(), earlier.sees()) == (user, earlier_user)
    assert leaving.open("/wp-login.php") and leaving.sees() is None


# Shopdoor's pages


def test_signup_and_lost_password_lead_to_shopdoor_and_back(site, visitor):
    ann, email, back = visitor(), address(), f"{site.origin}/?page=2"
    site.evaluate("update_option('users_can_register', 1);")
    form = ann.get("/wp-login.php?" + urlencode({"redirect_to": back}))
    ann.open(ann.link(form, "Register"))
    assert query_of(ann.url) == {"next": back, "lang": "en-US"}
    ann.submit(ann.url, email=email)
    assert ann.use_link(email, password=PASSWORD).url == back
    assert ann.sees("email", "name") == (email, "Customer")
    assert site.noted("created") == [str(ann.sees())]

    again = visitor()
    lost = again.post(ann.link(form, "Lost your password"), user_login=email).headers["Location"]
    assert (urlsplit(lost).path, query_of(lost)["email"]) == ("/account/forgot-password", email)
    again.submit(lost, email=email)
    assert again.use_link(email, password=OTHER_PASSWORD).url == back
    assert again.sees("email") == (email,)


def test_the_profile_leads_to_each_change_and_confirms_it(site, visitor):
    ann, new, profile = visitor().sign_up(address()), address(), f"{site.origin}/wp-admin/profile.php"
    user = ann.sees()

    def change(words, **fields):
        ann.open(ann.link(ann.get(profile), words))
        return ann.follow(ann.submit(ann.url, **fields))

    change("Change email address", email=new, password=PASSWORD)
    page = ann.use_link(new).page
    assert ann.url == profile and "email address was changed" in notice(page) and new in page.text
    page = change("Change password", current_password=PASSWORD, password=OTHER_PASSWORD)
    assert (ann.url, ann.sees()) == (profile, user) and "password was changed" in notice(page)
    assert notice(ann.get(profile)) == ""
    assert "account was deleted" in notice(change("Delete my account", password=OTHER_PASSWORD))
    assert ann.sees() is None and user not in site.addresses
    assert site.noted("mail") == []


def test_the_plugin_speaks_the_sites_language(visitor):
    german = {"Cookie": "locale=de_DE_formal"}
    page = visitor().get("/wp-login.php", german, urlencode({"log": address(), "pwd": "wrong"}).encode())
    assert "Passwort stimmt nicht" in notice(page)
    assert query_of(visitor().get("/wp-login.php?action=register", german).headers["Location"])["lang"] == "de-DE"


def test_every_phrase_is_translated():
    source = "".join(file.read_text() for file in SOURCE.glob("*.php"))
    news = "".join(re.findall(r"(?s)_NEWS = \[(.*?)\]", source))
    used = {*re.findall(r"(?:translate\(|\$link\('[-\w]+', )'(.+?)'\)", source), *re.findall(r"=> '(.+)'", news)}
    for phrases in json.loads((SOURCE / "phrases.json").read_text()).values():
        assert set(phrases) == used
        assert all(english.count("%d") == words.count("%") for english, words in phrases.items())


# Which user a customer is


def test_changes_reach_customers_who_never_came_back_to_the_shop(site, visitor):
    ann, bob, new = address(), address(), address()
    users = site.move_in(ann), site.move_in(bob)
    away = Browser(site.origin)  # which follows no redirect to the shop
    away.submit("/account/login", email=ann, password=PASSWORD)
    away.submit("/account/change-address", email=new, password=PASSWORD)
    site.shop.send()
    away.submit(site.shop.server.to(new)[-1].link)
    site.cli("erase", bob, "--yes")

    assert visitor().sign_up(ann).sees("email", "orders") == (ann, 0)  # whoever has her old address now
    assert [site.addresses.get(user) for user in users] == [new, None]
    assert site.evaluate(f"echo count(get_posts(['post_type' => 'sale', 'author' => {users[1]}]));") == "1"
    assert visitor().sign_up(bob).sees("orders") == (0,)


def test_neither_an_id_nor_an_unverified_address_is_enough(site, visitor):
    ann, bob, cy, stranger = (address() for _ in range(4))
    users = {email: site.add_user(email, PASSWORD) for email in (ann, bob, cy)}
    password_hash = site.hash_of(users[ann])
    rows = [(users[ann], stranger), ("x-9", bob), (users[cy], cy.upper())]
    site.import_file("id,email,password\n" + "".join(f"{id},{email},{password_hash}\n" for id, email in rows))

    assert visitor().sign_in(stranger).sees("orders") == (0,)
    assert visitor().sign_in(cy).sees() == users[cy]
    assert "Confirm your email address" in notice(visitor().log_in(bob))
    assert visitor().reset(bob).sees("user", "orders") == (users[bob], 1)
    assert site.addresses[users[ann]] == ann


def test_staff_are_never_linked(site, visitor):
    staff = site.add_user(bob := address(), PASSWORD, staff=True)
    refused = visitor().sign_up(bob, OTHER_PASSWORD)
    assert "staff account" in notice(refused.page) and refused.sees() is None
    site.cli("erase", bob, "--yes")
    site.follow_changes()
    assert visitor().sign_in(bob).sign_up(address()).sees() == staff
    assert "checkemail" in visitor().post("/wp-login.php?action=lostpassword", user_login=bob).headers["Location"]
    assert site.noted("mail") == [bob]

    ann = visitor().sign_up(email := address())
    site.evaluate(f"get_userdata({ann.sees()})->set_role('administrator');")
    assert ann.sees() is None
    assert visitor().log_in(email).status == 200


def test_an_address_that_wordpress_cannot_store(site, visitor):
    long = f"{'a' * 60}@{'b' * 50}.example.com"
    user = visitor().sign_up(long).sees()
    ann = visitor().sign_in(long)
    assert user and ann.sees("user", "email") == (user, None) and long in ann.get("/wp-admin/profile.php").text

    holder = site.add_user(taken := address(), PASSWORD, staff=True)
    assert ann.change_address(taken).sees("user", "email") == (user, None)
    assert [each for each, email in site.addresses.items() if email == taken] == [holder]
    assert ann.change_address(free := address("a&b")).sees("user", "email") == (user, free)


def test_a_name_is_never_part_of_the_address(site, visitor):
    user = visitor().sign_up(email := address()).sees()
    site.evaluate(f"wp_update_user(['ID' => {user}, 'display_name' => $argv[1]]);", email.partition("@")[0])
    assert visitor().sign_in(email).sees("name") == ("Customer",)
    site.evaluate(f"update_user_meta({user}, 'billing_first_name', 'Ann');")
    assert visitor().sign_in(email).sees("name") == ("Ann",)


def test_erasing_takes_the_name_off_every_comment(site, visitor):
    old, new, other = address("bob"), address("bob"), address()
    bob = visitor().sign_up(old)
    ids = [
        site.evaluate(
            f"""echo wp_insert_comment(['user_id' => {author}, 'comment_author' => 'Bob', 'comment_post_ID' => 1,
                'comment_author_email' => '{email}', 'comment_approved' => '{status}',
                'comment_author_url' => 'https://bob.example', 'comment_agent' => 'Bob']);"""
        )
        for author, email, status in [(bob.sees(), old, 1), (bob.sees(), old, "spam"), (0, new, 0), (0, other, 1)]
    ]
    bob.change_address(new)
    site.cli("erase", new, "--yes")
    # WooCommerce hides its reviews from WordPress's queries for comments.
    site.evaluate("add_filter('comments_pre_query', fn() => []); do_action('shopdoor_follow');")
    comments = json.loads(site.evaluate("echo json_encode(array_map('get_comment', array_slice($argv, 1)));", *ids))
    left = [(each["comment_author"], each["comment_author_email"], each["user_id"]) for each in comments]
    assert left == [("Anonymous", "", "0")] * 3 + [("Bob", other, "0")]
    assert "bob" not in json.dumps(comments[:3]).lower()


def test_after_a_restore_everyone_has_their_own_user(site, visitor, tmp_path):
    ann, new, bob = address(), address(), address()
    browser = visitor().sign_up(ann)
    site.cli("backup", tmp_path / "backup.zip")
    users = browser.change_address(new).sees(), visitor().sign_up(bob).sees()
    with site.shopdoor_stopped():
        site.shop.home.close()
        for file in site.shop.path.glob("shopdoor.sqlite3*"):  # or the restore would keep what came since
            file.unlink()
        site.cli("restore", tmp_path / "backup.zip", "--yes")
        site.shop.configure()
    assert visitor().sign_up(new).sees() not in (None, *users)
    assert (visitor().sign_in(ann).sees(), visitor().sign_up(bob).sees()) == users


# What staff do


def add_in_the_admin(site, owner, email):
    nonce = nonce_in(owner.get("/wp-admin/user-new.php"), "_wpnonce_create-user")
    fields = {"user_login": email.partition("@")[0], "email": email, "pass1": "unused", "pass2": "unused"}
    fields |= {"action": "createuser", "role": "subscriber", "send_user_notification": 1, "_wpnonce_create-user": nonce}
    return int(query_of(owner.post("/wp-admin/user-new.php", **fields).headers["Location"])["id"])


def edit_in_the_admin(owner, user, **fields):
    path = f"/wp-admin/user-edit.php?user_id={user}"
    return owner.post(path, action="update", nickname="Ann", _wpnonce=nonce_in(owner.get(path)), **fields)


def delete_in_the_admin(owner, user):
    path = "/wp-admin/users.php"
    form = owner.get(f"{path}?action=delete&user={user}&_wpnonce={nonce_in(owner.get(path))}")
    return owner.post(path, action="dodelete", delete_option="delete", _wpnonce=nonce_in(form), **{"users[]": user})


def test_a_customer_whom_staff_add_gets_a_mail_that_works(site, visitor, owner):
    user = add_in_the_admin(site, owner, mistyped := address())
    assert edit_in_the_admin(owner, user, email=(email := address())).status == 302
    assert site.hash_of(user) == "!shopdoor"
    assert visitor().use_link(email, password=PASSWORD).sees() == user
    assert not {mistyped, email} & {*site.noted("mail")}

    with site.shopdoor_stopped():
        user = add_in_the_admin(site, owner, email := address())
    site.evaluate(f"wp_next_scheduled('shopdoor_invite', [{user}]) or exit(1); do_action('shopdoor_invite', {user});")
    assert visitor().use_link(email, password=PASSWORD).sees() == user


def test_an_edit_holds_or_is_refused_with_the_reason(site, visitor, owner):
    ann = visitor().sign_up(email := address("o'hara"))
    user, stored = ann.sees(), site.hash_of(ann.sees())
    assert edit_in_the_admin(owner, user, email=email, display_name="Ann Lee").status == 302
    assert "Shopdoor keeps" in edit_in_the_admin(owner, user, email=address()).text
    for fields in ({"email": address()}, {"password": OTHER_PASSWORD}):
        route, form = f"/?rest_route=/wp/v2/users/{user}", urlencode(fields).encode()
        refused = owner.get(route, {"X-WP-Nonce": owner.sees("nonce")[0]}, form)
        assert refused.status == 409 and "Shopdoor keeps" in refused.text
        ann.get(route, {"X-WP-Nonce": ann.sees("nonce")[0]}, form)
    assert ann.sees("email", "name") == (email, "Ann Lee") and site.hash_of(user) == stored
    assert site.noted("mail") == []


def test_a_deletion_holds_or_is_refused_with_the_reason(site, visitor, owner):
    user = visitor().sign_up(email := address()).sees()
    with site.shopdoor_stopped():
        assert "was not deleted" in delete_in_the_admin(owner, user).text
    assert user in site.addresses
    assert delete_in_the_admin(owner, user).status == 302
    assert user not in site.addresses and email not in site.cli("export")


# Moving in and out


def test_the_export_works_before_the_plugin_is_active(site):
    site.add_user(ann := address(), PASSWORD), site.add_user(staff := address(), PASSWORD, staff=True)
    elsewhere = site.plugin.rename(site.folder / "elsewhere.txt")
    try:
        exported = site.evaluate(r"require $argv[1]; Shopdoor\export();", elsewhere)
    finally:
        elsewhere.rename(site.plugin)
    assert ann in exported and staff not in exported


@pytest.mark.parametrize("operation", ["adopt", "hand_back"])
def test_a_wrong_file_is_refused(site, operation):
    done = site.php(rf"Shopdoor\{operation}();", stdin="email\nann@example.com\n", check=False)
    assert done.returncode == 1 and "shopdoor export" in done.stderr


def test_adopting_removes_only_the_passwords_that_shopdoor_has(site, visitor):
    ann, bob, cy = address("-ann"), address(), address()
    users = [site.move_in(ann), site.add_user(bob, PASSWORD), site.add_user(cy, PASSWORD)]
    site.import_file(f"id,email\n{users[1]},{bob}\n")
    before = [site.hash_of(user) for user in users]
    for _ in range(2):
        site.evaluate(r"Shopdoor\adopt();", stdin=site.cli("export"))
    assert [site.hash_of(user) == old for user, old in zip(users, before, strict=True)] == [False, True, True]
    assert site.exported(ann, bob, cy).count("\n") == 2
    assert visitor().sign_in(ann).sees() == users[0]


def test_a_link_and_a_sign_in_from_release_1_1_go_on(site, visitor):
    at_shopdoor = site.shop.customer(email := address())
    user, token = site.add_user(address(), PASSWORD), at_shopdoor.client.get_cookie("shopdoor", "127.0.0.1").value
    cookie = site.evaluate(
        f"""add_user_meta({user}, 'shopdoor_id', $argv[1]);
        $token = 'shopdoor' . hash('sha256', $argv[2]);
        WP_Session_Tokens::get_instance({user})->update($token, ['login' => time(), 'expiration' => time() + 3600]);
        echo LOGGED_IN_COOKIE, '=', urlencode(wp_generate_auth_cookie({user}, time() + 3600, 'logged_in', $token));""",
        at_shopdoor.open("/session").json["id"],
        token,
    )
    page = json.loads(visitor().get("/", {"Cookie": f"shopdoor={token}; {cookie}"}).text)
    assert (page["user"], page["email"]) == (user, email)
    before = site.hash_of(user)
    assert visitor().sign_in(email).sees() == user and site.hash_of(user) != before


def test_the_owner_moves_in_and_leaves(server):
    with tempfile.TemporaryDirectory() as folder, closing(Connected(folder, server)) as site:
        Path(folder).chmod(0o755)
        where = ["--shop-folder", site.folder, "--shop-user", getpass.getuser() if os.getuid() else "nobody"]
        site.plugin.unlink()
        untouched, changed, disabled, moved, new = (address() for _ in range(5))
        users = {email: site.add_user(email, PASSWORD) for email in (untouched, changed, disabled)}
        site.cli("connect", "wordpress", *where)
        Visitor(site).reset(changed, AWKWARD_PASSWORD)
        users[moved] = Visitor(site).sign_up(address()).change_address(moved).sees()
        site.as_admin(customers.disable, disabled)
        site.shop.customer(new)  # who has never been to the shop
        site.evaluate(r"Shopdoor\hand_back();", stdin=site.cli("export"))  # a first try, cut short
        assert Visitor(site).sign_in(untouched) and site.hash_of(users[untouched]).startswith("$P$")
        site.cli("disconnect", "--yes", *where)
        assert not site.plugin.exists()

        for email, password in [(untouched, PASSWORD), (changed, AWKWARD_PASSWORD), (moved, PASSWORD)]:
            assert Visitor(site).sign_in(email, password).sees() == users[email]
        assert Visitor(site).sign_in(changed, AWKWARD_PASSWORD.replace("é", "e\u0301")).sees() == users[changed]
        assert Visitor(site).sign_in(new).sees("email") == (new,)
        assert Visitor(site).log_in(changed).status == Visitor(site).log_in(disabled).status == 200
        Visitor(site).post("/wp-login.php?action=lostpassword", user_login=disabled)
        assert site.noted("mail") == ["owner@example.com"]  # from WordPress's installation
        assert len(site.addresses) == 6

        site.evaluate(f"wp_set_password('replaced in the shop', {users[moved]});")
        site.evaluate(f"wp_update_user(['ID' => {users[untouched]}, 'user_email' => '{(edited := address())}']);")
        site.cli("connect", "wordpress", *where)
        assert Visitor(site).sign_in(edited).sees() == users[untouched] != Visitor(site).sign_in(untouched).sees()
        passwords = (PASSWORD, "replaced in the shop")
        assert [site.shop.visitor().sign_in(moved, each).status_code for each in passwords] == [200, 302]
        assert Visitor(site).sign_in(changed, AWKWARD_PASSWORD).sees() == users[changed]
