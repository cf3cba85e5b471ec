"""Turning the Django bridge on, upgrading it, restoring under it and leaving it, in shops of several shapes."""

import ast
import json
import re

import bcrypt
import pytest

from shopdoor.accounts import customers
from tests.bridges.django_pair import STAFF, connected, target
from tests.bridges.django_site import TURN_ON
from tests.support.shop import OTHER_PASSWORD, PASSWORD, ROOT

ANN, BOB, NEW = "ann@example.com", "bob@example.com", "+new@example.com"
LOGIN = "/accounts/login/"
ONLY_MIDDLEWARE = 'MIDDLEWARE += ["shopdoor_django.ShopdoorMiddleware"]\n'


@pytest.fixture
def pair(tmp_path):
    with connected(tmp_path) as pair:
        yield pair


def admitted(pair, name, password):
    visitor = pair.visitor()
    visitor.post(LOGIN, username=name, password=password)
    return visitor.sees()


def test_leaving_hands_every_customer_back_with_their_present_password(pair):
    site = pair.site
    site.restart("")
    users = site.add_users([ANN, BOB, "cy@example.com", "md5@example.com"], PASSWORD, [STAFF])
    site.column("UPDATE auth_user SET is_active = 0 WHERE username = 'bob'")
    site.column("UPDATE auth_user SET password = 'md5$salt$0' WHERE username = 'md5'")
    pair.import_file(site.export())
    assert not pair.has_customer(STAFF)
    pair.import_file(f"email,password\nphp@example.com,{bcrypt.hashpw(b'x', bcrypt.gensalt(4)).decode()}\n")
    site.restart()
    site.bridge("adopt", pair.customer_file())
    assert site.export().count("\n") == 1
    assert site.column("SELECT username FROM auth_user WHERE password NOT LIKE 'shopdoor$%'") == ["md5", "staff"]

    pair.visitor().reset(ANN).change_address("moved@example.com", OTHER_PASSWORD)
    pair.visitor().sign_up(NEW)
    pair.as_admin(customers.enable, BOB)
    pair.as_admin(customers.disable, "cy@example.com")
    for _ in ("once", "again"):
        said = site.bridge("hand_back", pair.customer_file())
    assert "php@example.com must reset" in said and "restart the shop" in said
    assert admitted(pair, BOB, PASSWORD) == users[BOB]  # before the restart
    assert "moved@example.com" in site.export(), "for connecting again"

    (site.folder / "shopdoor_django.py").unlink()
    site.restart("")
    assert [admitted(pair, "ann", each) for each in (PASSWORD, OTHER_PASSWORD)] == [None, users[ANN]]
    assert site.user(users[ANN], "email") == "moved@example.com"
    assert (admitted(pair, "bob", PASSWORD), admitted(pair, "cy", PASSWORD)) == (users[BOB], None)
    assert admitted(pair, NEW, PASSWORD)
    pair.visitor().post("/accounts/password_reset/", email="php@example.com")
    assert site.mails_to("php@example.com")


def test_after_leaving_an_address_that_the_shop_changed_leads_to_no_user(pair):
    site, user = pair.site, pair.visitor().sign_up(ANN).sees()
    site.bridge("hand_back", pair.customer_file())
    site.column(f"UPDATE auth_user SET email = '{NEW}', username = 'moved' WHERE id = {user}")
    pair.import_file(site.export())
    site.bridge("adopt", pair.customer_file())
    assert pair.visitor().sign_in(NEW).sees() == user != pair.visitor().sign_in(ANN).sees()


def test_leaving_says_what_stands_in_its_way(pair):
    site, hand_back = pair.site, ["shell", "-c", "import shopdoor_django; shopdoor_django.hand_back()"]
    assert "not the output of" in site.manage(*hand_back, stdin="").stderr
    with pair.shopdoor_stopped():
        assert "Start it" in site.manage(*hand_back, stdin=pair.customer_file()).stderr
    site.write_settings("del PASSWORD_HASHERS[1]")
    done = site.manage(*hand_back, stdin=pair.customer_file())
    assert done.returncode == 1 and "Argon2PasswordHasher" in done.stderr and "Traceback" not in done.stderr


def test_a_shop_with_only_the_middleware_keeps_its_sign_ins_and_is_told_of_the_backend(pair):
    site = pair.site
    guards = '"store.auth.LoginGuard", "store.auth.PermissionsOnly", "django.contrib.auth.backends.ModelBackend"'
    site.restart(f"{ONLY_MIDDLEWARE}AUTHENTICATION_BACKENDS = [{guards}]")
    assert re.search(r"shopdoor.W001.*\n.*ShopdoorBackend", site.log)
    user = site.add_user(ANN, PASSWORD)
    pair.import_file(site.export())
    ann = pair.visitor().sign_in(ANN)
    # Her session and link, as release 1.1 stored them.
    session = site.evaluate(f"""
        from django.contrib.sessions.backends.db import SessionStore
        from django.db import connection
        connection.cursor().execute("INSERT INTO shopdoor_link VALUES (%s, '{user}')", [id := input()])
        session = SessionStore()
        session.update(dict(basket="tea", shopdoor_id=id, _auth_user_id="{user}"))
        session["_auth_user_hash"] = User.objects.get(pk={user}).get_session_auth_hash()
        session["_auth_user_backend"] = "django.contrib.auth.backends.ModelBackend"
        session.create()
        print(session.session_key, end="")""", pair.shop.column("SELECT public_id FROM accounts")[0])  # fmt: skip
    site.bridge("adopt", pair.customer_file())
    ann.headers["Cookie"] = f"sessionid={session}; shopdoor={ann.cookie('shopdoor').value}"
    assert ann.sees("user", "basket") == (user, "tea")
    assert ann.cookie("sessionid").value == session

    bob = pair.visitor()
    login = bob.get(LOGIN + "?next=/me/")
    assert target(login)[0] == "login" and bob.get(LOGIN + "?staff").status == 200
    token = bob.sign_up(BOB).sees("csrf")[0]
    session = bob.cookie("sessionid").value
    bob.sees()
    assert bob.get("/profile/", {"X-CSRFToken": token}, b"first_name=Bob").status == 200
    assert bob.cookie("sessionid").value == session


def test_a_user_model_with_a_unique_address_and_a_field_that_its_manager_fills(tmp_path):
    with connected(tmp_path, settings='AUTH_USER_MODEL = "store.Member"') as pair:
        ann, bob = (pair.visitor().sign_up(email) for email in (ANN, BOB))
        assert (ann.sees(), bob.sees()) == (1, 2)
        too_long = pair.visitor().sign_up("a" * 40 + "@example.com")
        assert too_long.sees() is None and "cannot open an account" in too_long.get("/?shopdoor=back").text

        assert ann.change_address("b" * 40 + "@example.com").sees() == 1
        assert pair.visitor().sign_up(ANN).sees() == 3
        pair.erase(BOB)
        assert bob.sees() is None
        assert pair.site.column("SELECT email FROM store_member WHERE id = 2")[0].endswith("@erased.invalid")


def test_after_a_restore_erasures_hold_and_a_lost_customer_gets_their_user_again(pair, tmp_path):
    shop, ann = pair.shop, pair.visitor().sign_up(ANN).sees()
    shut_out = pair.visitor().sign_up(NEW).sees()
    pair.site.column("UPDATE auth_user SET is_active = 0 WHERE id = ?", shut_out)
    assert shop.cli("backup", tmp_path / "b.zip", "--yes").returncode == 0
    bob = pair.visitor().sign_up(BOB).sees()
    with pair.shopdoor_stopped():
        shop.home.close()
        pair.erase(ANN)
        assert shop.cli("restore", tmp_path / "b.zip", "--yes").returncode == 0
        shop.configure()
    assert pair.visitor().sign_up(BOB).sees() == bob
    assert (pair.site.user(ann, "email"), pair.site.user(shut_out, "is_active")) == ("", 0)


def test_the_owners_choices_are_settings_and_the_checks_name_what_is_left(pair):
    site = pair.site

    def warnings(settings):
        site.write_settings(settings)
        return sorted(re.findall(r"shopdoor\.(W\d+)", site.manage("check").stderr))

    assert warnings(TURN_ON) == ["W007"] and "newsletter:signup" in site.manage("check").stderr
    choices = TURN_ON + 'SHOPDOOR_VIEWS = {"newsletter:signup": None, "join": "signup", "signup": None}\n'
    assert warnings(choices) == []
    assert warnings(choices + "del AUTHENTICATION_BACKENDS[0], MIDDLEWARE[5]") == ["W001", "W002"]
    assert warnings(choices + 'AUTHENTICATION_BACKENDS.reverse(); SHOPDOOR_VIEWS["join"] = "x"') == ["W001", "W006"]
    (site.folder / "knox.py").touch()  # a stand-in: the check goes by the app's name
    assert warnings(choices + 'INSTALLED_APPS += ["knox"]') == ["W004"]

    (site.folder / "store/templates/base.html").write_text("Corner Shop {% block content %}{% endblock %}")
    site.restart(choices + 'SHOPDOOR_BASKET_KEYS, SHOPDOOR_LAYOUT = "^bag$", "base.html"')
    ann = pair.visitor().sign_up(ANN)
    assert (target(pair.visitor().get("/join/"))[0], pair.visitor().get("/accounts/signup/").status) == ("signup", 200)
    assert re.match(r"Corner Shop <p[^>]*>Nothing was saved", ann.post("/profile/", password="x").text)
    ann.get("/?add=tea")
    ann.post("/accounts/logout/")
    assert ann.sees("basket") == ("",)


def test_every_phrase_is_in_every_language():
    source = ROOT / "shopdoor/bridges/django"
    tree = ast.parse((source / "shopdoor_django.py").read_text())
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    languages = json.loads((source / "phrases.json").read_text())
    assert len(languages) == 10
    for phrases in languages.values():
        assert phrases.keys() == languages["de"].keys() and phrases.keys() <= texts
