"""An admin's optional second factor."""

import re

import pyotp
import pytest

from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, text_of

PAGE = "/admin/second-factor"


def proposed(page):
    return re.search(r"into it: <code>(.*?)<", page.text)[1].replace(" ", "")


@pytest.fixture
def code(shop):
    """Turn it on, and give what the admin's app shows, some seconds from now."""
    admin = shop.admin()
    secret = proposed(admin.open(PAGE))

    def code(ahead=0):
        return pyotp.TOTP(secret).at(shop.now() // 1000 + ahead)

    assert "It is on" in text_of(admin.follow(admin.post(PAGE, code=code(), password=PASSWORD)))
    assert not shop.files_holding(secret)
    shop.skip(120)
    return code


def sign_in(shop, code="", password=PASSWORD):
    return shop.visitor().post("/admin/login", email=ADMIN, password=password, code=code).status_code


def test_turning_it_on_needs_the_password_and_a_code_and_ends_other_sign_ins(shop):
    admin, other = shop.admin(), shop.visitor()
    other.post("/admin/login", email=ADMIN, password=PASSWORD)
    secret = proposed(admin.open(PAGE))
    right = {"code": pyotp.TOTP(secret).now(), "password": PASSWORD}
    for wrong in ({"code": "é"}, {"password": OTHER_PASSWORD}):
        assert proposed(admin.post(PAGE, **right | wrong)) == secret, "what was scanned stays good"
    assert proposed(admin.open(PAGE)) == secret != proposed(other.open(PAGE))
    assert sign_in(shop) == 302
    assert admin.post(PAGE, **right).status_code == 302
    assert (admin.open("/admin/").status_code, other.open("/admin/").status_code) == (200, 302)
    assert (sign_in(shop), sign_in(shop, right["code"]), shop.events.count("second_factor_set")) == (200, 200, 1)


def test_a_code_works_once_near_its_time_and_with_the_password(shop, code):
    assert [sign_in(shop, each) for each in ("", code(-90), code(90))] == [200] * 3
    assert sign_in(shop, typed := code(), OTHER_PASSWORD) == 200
    assert [sign_in(shop, each) for each in (f"{typed[:3]} {typed[3:]}", typed, code(-30))] == [302, 200, 200]
    shop.skip(30)
    assert sign_in(shop, code()) == 302


def test_guesses_are_limited_though_the_password_is_right(shop, code):
    assert [sign_in(shop, "wrong") for _ in range(11)] == [200] * 10 + [429]
    assert sign_in(shop, code()) == 429
    shop.skip(31)
    assert sign_in(shop, code()) == 302


def test_only_the_command_line_resets_it(shop, code):
    admin, secret = shop.visitor(), pyotp.random_base32()
    admin.post("/admin/login", email=ADMIN, password=PASSWORD, code=code())
    admin.post(PAGE, code=pyotp.TOTP(secret).at(shop.now() // 1000), password=PASSWORD)
    shop.cli("admin", "add", ADMIN, "--password-stdin", stdin=PASSWORD)
    assert (sign_in(shop), sign_in(shop, code(30))) == (200, 302)
    assert "no admin with that address" in shop.cli("admin", "reset-second-factor", "bob@example.com").stderr
    assert shop.cli("admin", "reset-second-factor", ADMIN).returncode == 0
    assert (sign_in(shop), shop.events.count("second_factor_reset")) == (302, 1)


def test_a_new_key_locks_nobody_out(shop, code):
    shop.home.close()
    assert shop.cli("new-key", "--yes").returncode == 0
    shop.configure()
    assert sign_in(shop) == 302
    admin = shop.admin()
    assert "It is off" in text_of(admin.open(PAGE)) and "Turn it on again" in admin.open("/admin/").text


@pytest.mark.parametrize("key_lost", [False, True])
def test_a_restore_keeps_it_unless_the_key_is_lost(shop, code, tmp_path, key_lost):
    assert shop.cli("backup", tmp_path / "backup.zip").returncode == 0
    shop.home.close()
    if key_lost:
        (shop.path / "secret.key").unlink()
    assert shop.cli("restore", tmp_path / "backup.zip", "--yes").returncode == 0
    shop.configure()
    assert (sign_in(shop), sign_in(shop, code())) == (302 if key_lost else 200, 302)
