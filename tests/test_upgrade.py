"""What a released version stored opens whole.

Each folder of tests/released has a backup that its release wrote, under a key of 64 zeros, with that release's
templates as overrides, and facts.json, which has the cookies, links and counts of that moment. Beside them is the
whole home of that moment, or else the deploy files that the release generated. They never change.
"""

import json
import re
import shutil
import zipfile

import pyotp
import pytest

from shopdoor import migrations
from shopdoor.database import SCHEMA_VERSION
from shopdoor.errors import Problem
from shopdoor.install.setup import upgrade
from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, ROOT, text_of, wait_for

ANN = "ann@example.com"
TABLES = ("accounts", "admins", "signins", "erasures", "intents", "payloads", "attempts", "resolutions", "audit")
NEXT = SCHEMA_VERSION + 1


@pytest.fixture(params=sorted(ROOT.glob("tests/released/*")), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def facts(release):
    return json.loads((release / "facts.json").read_text())


@pytest.fixture
def old_home(shop, server, release, facts):
    shop.configure(smtp_port=server.port)
    shop.home.close()
    shop.home.db.path.unlink()
    if (release / "home.zip").exists():
        zipfile.ZipFile(release / "home.zip").extractall(shop.path)
    else:
        zipfile.ZipFile(release / "backup.zip").extractall(shop.path)
        shutil.copytree(release / "deploy", shop.path / "deploy", dirs_exist_ok=True)
    shop.home.db.path.chmod(0o600)
    shop.sql("PRAGMA journal_mode = WAL")
    (shop.path / "secret.key").write_text("0" * 64)
    shop.offset = facts["now"] - shop.now()
    return shop


@pytest.fixture
def upgraded(old_home):
    assert old_home.cli("upgrade").returncode == 0
    old_home.configure()
    return old_home


def returning(shop, cookies):
    visitor = shop.visitor()
    for name, value, path in cookies:
        visitor.client.set_cookie(name, value, domain="shop.example.com", path=path)
    return visitor


def test_every_row_and_used_id_stays(old_home, facts):
    def snapshot():
        rows = [old_home.sql(f"SELECT {columns[table]} FROM {table} ORDER BY 1") for table in TABLES]
        return rows, dict(old_home.sql("SELECT name, seq FROM sqlite_sequence"))

    names = "SELECT group_concat(name) FROM pragma_table_info(?) WHERE name <> 'lane'"
    columns = {table: old_home.column(names, table)[0] for table in TABLES}
    rows, last_ids = snapshot()
    assert all(rows) and "Run `shopdoor upgrade`" in old_home.cli("send").stderr
    assert old_home.cli("upgrade").returncode == 0
    assert snapshot()[0] == rows and snapshot()[1].items() >= last_ids.items()
    old_home.configure()
    assert old_home.counts == facts["counts"]


def test_the_migrated_schema_is_that_of_a_new_home(upgraded, make_shop):
    def schema(shop):
        def words(sql):
            lines = (line.partition("--")[0] for line in sql.replace('"', "").splitlines())
            return "".join("".join(lines).split())

        return {name: words(sql) for _, name, sql in shop.sql(migrations.SCHEMA_OBJECTS)}

    assert schema(upgraded) == schema(make_shop("new"))


def test_sign_ins_open_forms_passwords_and_links_still_work(upgraded, facts):
    ann, admin = (returning(upgraded, facts["cookies"][who]) for who in ("ann", "admin"))
    assert (ann.email, admin.open("/admin/").status_code) == (ANN, 200)
    form = {"csrf_token": facts["form_token"], "email": "new@example.com"}
    assert ann.open("/signup", method="POST", data=form).status_code == 302
    assert [upgraded.visitor().sign_in(each).status_code for each in (ANN, "imported@example.com")] == [302, 302]
    assert upgraded.visitor().post("/admin/login", email=ADMIN, password=PASSWORD).status_code == 302
    mover = upgraded.visitor()
    mover.sign_in("mover@example.com")
    assert mover.post("/link", t=facts["mails"]["moved@example.com"]["token"]).status_code == 302
    assert mover.email == "moved@example.com"
    assert upgraded.visitor().post("/link", t=facts["mails"][ANN]["token"], password=OTHER_PASSWORD).status_code == 302


def test_queued_mail_leaves_and_an_unknown_goes_again_as_the_same_mail(upgraded, server, facts):
    upgraded.skip(301)
    upgraded.send()
    assert sorted(mail.to.partition("@")[0] for mail in server.mails) == ["queued", "settled", "unknown"]
    [again], [queued] = server.to("unknown@example.com"), server.to("queued@example.com")
    assert {"token": again.token, "id": again.id} == facts["mails"]["unknown@example.com"]
    assert "Our own welcome" in queued.text and upgraded.visitor().use(queued).status_code == 302


def test_the_owners_templates_still_work(upgraded, facts):
    guest, ann, admin = upgraded.visitor(), *(returning(upgraded, facts["cookies"][who]) for who in ("ann", "admin"))
    links = [f"/link?t={mail['token']}" for mail in facts["mails"].values()]
    pages = [
        *map(guest.open, ["/signup", "/forgot-password", "/check-mail", "/login", "/admin/login", *links]),
        guest.post("/signup", email="not an address"),
        guest.follow(guest.post("/signup", email="new@example.com")),
        *map(ann.open, ["/", "/change-password", "/change-address", "/logout", "/delete-account"]),
        *(admin.open(f"/admin/{page}") for page in ("", "unknown", "customers", "customers/1", "audit")),
    ]
    assert [page.request.path for page in pages if page.status_code != 200] == []
    for page in [*pages, guest.open("/link?t=cut"), guest.open("/nowhere")]:
        assert "Our own layout" in text_of(page) and page.status_code < 500
        assert all(re.match("/account/(?!account)", action) for action in re.findall('action="(.*?)"', page.text))


def test_a_second_factor_is_still_asked_for(upgraded, facts):
    upgraded.skip(120)
    for email, secret in facts.get("second_factor", {}).items():
        codes = ["", pyotp.TOTP(secret).at(upgraded.now() // 1000)]
        tries = [upgraded.visitor().post("/admin/login", email=email, password=PASSWORD, code=code) for code in codes]
        assert [each.status_code for each in tries] == [200, 302]


def test_the_owners_deploy_files_stay_as_they_are_and_are_named(old_home):
    before = {file: file.read_text() for file in old_home.path.glob("deploy/*") if file.suffix != ".php"}
    said = old_home.cli("upgrade").stdout
    assert len(before) == 4 and all(file.read_text() == text and str(file) in said for file, text in before.items())
    old_home.configure()
    assert old_home.home.settings.bind == "127.0.0.1:8100"


def test_a_deploy_file_follows_the_settings_until_it_is_edited(shop):
    nginx, caddy = (shop.path / "deploy" / name for name in ("nginx.conf", "Caddyfile"))
    shop.cli("upgrade", closed_paths="/vip", shop_address="127.0.0.1:3100")
    caddy.write_text(edited := caddy.read_text().replace("/vip/*", "/vip/* /club/*"))
    said = shop.cli("upgrade", closed_paths="/vip, /price.pdf", shop_address="127.0.0.1:3100").stdout
    assert "/club/*" in edited == caddy.read_text() and str(caddy) in said
    assert r"^/price\.pdf(/|$)" in nginx.read_text() and str(nginx) not in said


def test_its_backup_restores(shop, release):
    shop.home.close()
    assert shop.cli("restore", release / "backup.zip", "--yes").returncode == 0
    shop.configure()
    assert shop.visitor().sign_in(ANN).status_code == 302
    assert "Our own layout" in text_of(shop.admin().open("/admin/unknown"))
    assert shop.counts["attempts"] == json.loads((release / "facts.json").read_text())["counts"]["attempts"]


def test_upgrade_has_nothing_to_do_on_a_current_home(shop):
    assert shop.cli("upgrade").stdout == "The database is up to date.\n"
    assert not (shop.path / "set-aside").exists()


def test_a_migration_that_orphans_a_row_changes_nothing(shop, tmp_path):
    shop.customer(ANN)
    shop.home.close()
    (tmp_path / f"{NEXT}.sql").write_text("DELETE FROM intents")
    with pytest.raises(Problem, match="attempts refers to a missing row of intents"):
        upgrade(shop.path, tmp_path, NEXT)
    assert shop.sql("SELECT count(*), user_version FROM intents, pragma_user_version") == [(1, SCHEMA_VERSION)]


def test_a_migration_killed_midway_leaves_no_trace_and_runs_again(shop, tmp_path):
    shop.customer(ANN)
    shop.home.close()
    before = shop.sql("SELECT * FROM accounts"), shop.sql("SELECT * FROM sqlite_schema")
    change = "ALTER TABLE accounts ADD nickname TEXT; UPDATE accounts SET nickname = 'Ann'; CREATE TABLE filler (n)"
    endless = "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT n FROM up LIMIT 50000000"
    (tmp_path / f"{NEXT}.sql").write_text(f"{change}; INSERT INTO filler {endless}")
    script = f"import sys, shopdoor.install.setup as u; u.upgrade(*map(u.Path, sys.argv[1:]), {NEXT})"
    upgrading = shop.start("-c", script, shop.path, tmp_path)
    wal = shop.path / "shopdoor.sqlite3-wal"
    wait_for(lambda: wal.exists() and wal.stat().st_size > 1 << 20)
    upgrading.kill()
    upgrading.wait()
    assert shop.column("PRAGMA user_version") == [SCHEMA_VERSION]
    assert (shop.sql("SELECT * FROM accounts"), shop.sql("SELECT * FROM sqlite_schema")) == before

    (tmp_path / f"{NEXT}.sql").write_text(change)
    taken_first = upgrade(shop.path, tmp_path, NEXT)
    assert shop.sql("SELECT nickname, user_version FROM accounts, pragma_user_version") == [("Ann", NEXT)]
    assert "shopdoor.sqlite3" in zipfile.ZipFile(taken_first).namelist()
    with pytest.raises(Problem, match=f"schema version {NEXT}"):
        upgrade(shop.path)
