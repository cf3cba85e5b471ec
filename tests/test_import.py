"""Moving in from another system, and out again."""

import base64
import csv
import hashlib
import hmac
import io
import json
import zipfile
from collections import Counter

import argon2
import bcrypt
import openpyxl
import pytest
from django.contrib.auth import hashers as django_hashers
from hypothesis import given, settings
from hypothesis import strategies as st
from passlib.hash import django_pbkdf2_sha256, phpass
from werkzeug.security import generate_password_hash

from shopdoor.accounts import hashes
from shopdoor.data.tables import escape_cell, unescape_cell
from tests.support.shop import OTHER_PASSWORD, PASSWORD, Shop

OLD = "süß1"  # far too weak for a new password
ROWS = [
    ["ID", "Name", "Email", "Active"],
    ["7", "Müller, Zoë", "zoe@bücher.example", "1"],
    ["8", "Renée", "R@b.org", "0"],
]
CLEAN = [("zoe@xn--bcher-kva.example", "active", "7"), ("R@b.org", "disabled", "8")]


def bcrypted(secret, prefix="$2b$", cost=4):
    return prefix + bcrypt.hashpw(secret, bcrypt.gensalt(cost)).decode()[4:]


HASHES = {
    **{f"bcrypt {kind}": bcrypted(OLD.encode(), f"${kind}$") for kind in ("2a", "2b", "2y")},
    "phpass": phpass.using(rounds=8).hash(OLD),
    "phpBB": phpass.using(rounds=8, ident="H").hash(OLD),
    "WordPress": bcrypted(base64.b64encode(hmac.digest(b"wp-sha384", OLD.encode(), hashlib.sha384)), "$wp$2y$"),
    "Django": django_pbkdf2_sha256.using(rounds=1000).hash(OLD),
    "Werkzeug PBKDF2": generate_password_hash(OLD, "pbkdf2:sha256:1000"),
    "Django bcrypt": django_hashers.BCryptPasswordHasher().encode(OLD, bcrypt.gensalt(4)),
    "Django bcrypt_sha256": django_hashers.BCryptSHA256PasswordHasher().encode(OLD, bcrypt.gensalt(4)),
    "Django scrypt": django_hashers.ScryptPasswordHasher().encode(OLD, "salt" * 6, n=1024),
    "Werkzeug scrypt": generate_password_hash(OLD, "scrypt:1024:8:1"),
    "Argon2i": argon2.PasswordHasher(1, 64, 1, type=argon2.Type.I).hash(OLD),
    "Django Argon2": "argon2" + argon2.PasswordHasher(1, 64, 2).hash(OLD),
}


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def take_in(shop, content, *options, encoding="utf-8"):
    file = shop.path.parent / "customers.csv"
    file.write_bytes((content if isinstance(content, str) else as_csv(content)).encode(encoding))
    return shop.cli("import", file, *options)


def accounts(shop):
    return shop.sql("SELECT email, state, external_id FROM accounts ORDER BY id")


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (as_csv(ROWS, lineterminator="\n"), "utf-8"),
        (as_csv(ROWS, quoting=csv.QUOTE_ALL), "utf-8-sig"),
        (as_csv(ROWS, delimiter=";"), "cp1252"),
        (as_csv(ROWS, delimiter="\t"), "utf-16"),
        (as_csv([["Customers, all of them"], [], ROWS[0], [""] * 4, *ROWS[1:], [], []], delimiter=";"), "utf-8"),
        (as_csv([[f" {cell.upper()} " for cell in ROWS[0]], *ROWS[1:]], lineterminator="\r"), "utf-8"),
    ],
    ids=["clean", "BOM", "Windows", "Unicode text", "title and empty rows", "capitals"],
)
def test_files_as_people_save_them(shop, content, encoding):
    assert take_in(shop, content, encoding=encoding).returncode == 0
    assert accounts(shop) == CLEAN


@pytest.mark.parametrize(
    ("content", "external_id", "has_password"),
    [
        ("email\nann@example.com", None, False),
        ("ID,customer_id,user_pass,user_email,billing_email\n5,6,{},ann@example.com,other@example.com", "5", True),
        ("Customer ID,Email,Accepts Email Marketing\n'7123456789012,ann@example.com,no", "7123456789012", False),
        ("email,_website,password_hash,password\nann@example.com,base,{},", None, True),
        ("ID;Active (0/1);Titles ID (Mr = 1, Ms = 2);Email *;Password *\n3;1;2;ann@example.com;in clear", "3", False),
    ],
    ids=["one column", "WooCommerce", "Shopify", "Magento", "PrestaShop"],
)
def test_the_columns_of_other_systems(shop, content, external_id, has_password):
    take_in(shop, content.format(HASHES["phpass"]))
    stored = shop.sql("SELECT email, external_id, password_hash NOT NULL, email_verified FROM accounts")
    assert stored == [("ann@example.com", external_id, has_password, False)]


def test_an_id_that_a_spreadsheet_has_rewritten(shop):
    result = take_in(shop, "id;email\n12,0;a@example.com\n7.12346E+12;b@example.com\nNULL;c@example.com")
    assert "line 3: a spreadsheet has rounded the id" in result.stderr
    assert accounts(shop) == [("a@example.com", "active", "12"), ("c@example.com", "active", None)]
    assert "active: none, email: 'email', id: 'id', password: none" in result.stdout


def test_an_ambiguous_or_missing_column_changes_nothing(shop):
    content = "Email,Customer email\na@example.com,b@example.com"
    assert "--email-column" in take_in(shop, content).stderr
    assert "Found no address column" in take_in(shop, "name\nAnn").stderr
    assert "Found no address column" in take_in(shop, "\0\1\xff" * 99, encoding="latin-1").stderr
    assert "is not an .xlsx file" in take_in(shop, "PK\3\4\0\0\xff" * 99, encoding="latin-1").stderr
    assert "No such file" in shop.cli("import", "nowhere.csv").stderr
    assert "cannot be read as utf-16" in take_in(shop, content, "--encoding", "utf-16").stderr
    assert accounts(shop) == []
    take_in(shop, content, "--email-column", "Customer email")
    assert accounts(shop) == [("b@example.com", "active", None)]


def test_bad_rows_are_listed_by_line_and_the_rest_come_in(shop):
    lines = ["email,note,active", 'a@b.org,"two\nlines",1', "nonsense,,1", "A@b.org,,1", 'c@b.org,"open,1']
    content = "\n".join([*lines, "d@b.org,,perhaps", "e@b.org,,1,extra", "f@b.org,,yes"])
    rehearsal = take_in(shop, content, "--dry-run")
    assert "Would import: 2" in rehearsal.stdout and (accounts(shop), shop.events) == ([], [])
    result = take_in(shop, content)
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == [f"line {n}" for n in range(4, 9)]
    assert (result.returncode, [email for email, *_ in accounts(shop)]) == (1, ["a@b.org", "f@b.org"])


def test_customers_are_left_alone_and_others_lose_their_links(shop, server):
    ann = shop.customer("ann@example.com")
    shop.ask("new@example.com")
    shop.ask("stranger@example.com", signup=False)
    shop.send()
    rows = [
        ["email", "id", "password_hash"],
        *([f"{n}@example.com", n, HASHES["phpass"]] for n in ("ANN", "new", "stranger")),
    ]
    assert "Imported: 2" in take_in(shop, rows).stdout
    before = shop.sql("SELECT * FROM accounts")
    assert "Imported: 0" in take_in(shop, rows).stdout and shop.sql("SELECT * FROM accounts") == before
    assert [row[1:] for row in accounts(shop)] == [("active", None), ("active", "new"), ("active", "stranger")]
    assert ann.email and ann.sign_in("ann@example.com").status_code == 302
    assert shop.visitor().use(server.mails[1]).status_code == 410
    shop.send()
    assert len(server.mails) == 2


@pytest.mark.parametrize("own_export", [False, True])
def test_importing_again_does_not_bring_an_old_address_back(shop, server, own_export):
    content = as_csv([["email", "id", "user_pass"], ["ann@example.com", "" if own_export else "7", HASHES["phpass"]]])
    take_in(shop, content)
    content = shop.cli("export").stdout if own_export else content
    ann = shop.visitor()
    ann.sign_in("ann@example.com", OLD)
    ann.post("/change-address", email="ann@example.org", password=OLD)
    shop.send()
    ann.use(server.mails[0])
    assert "line 2: a customer with another address has this id" in take_in(shop, content).stderr
    assert shop.column("SELECT email FROM accounts") == ["ann@example.org"]


def test_importing_again_brings_back_nobody_who_was_erased_or_moved(shop, server, tmp_path):
    content = as_csv([["email", "user_pass"], *([f"{name}@example.com", HASHES["phpass"]] for name in ("ann", "bob"))])
    take_in(shop, content)
    exported = shop.cli("export").stdout
    shop.cli("erase", "ANN@example.com", "--yes")
    bob = shop.visitor()
    bob.sign_in("bob@example.com", OLD)
    bob.post("/change-address", email="bob@example.org", password=OLD)
    shop.send()
    bob.use(server.to("bob@example.org")[0])
    shop.cli("backup", tmp_path / "backup.zip")
    shop.home.close()
    shop.path = tmp_path / "new machine"
    shop.cli("restore", tmp_path / "backup.zip")
    shop.configure()
    assert "Erased or moved earlier, left out: 2" in take_in(shop, content).stdout
    take_in(shop, exported, "--update")
    assert shop.column("SELECT email FROM accounts") == ["bob@example.org"]
    assert shop.files_holding("ann@example.com") == []
    assert shop.customer("ann@example.com").email == "ann@example.com"


@pytest.mark.parametrize(
    ("column", "allowed", "barred", "options"),
    [
        ("status", "Active", "blocked", ()),
        ("status", "1", "0", ()),
        ("Aktiv", "WAHR", "0", ()),
        ("Activé", "Oui", "Non", ()),
        ("is_active", "t", "f", ()),
        ("active,deleted", "1,0", "1,1", ()),
        ("deleted_at", "NULL", "2024-01-02 10:00:00", ()),
        ("deleted_at", "", "2024/3/15", ()),
        ("user_login,user_status,billing_state,Last Active", "a,0,CA,today", "b,1,NO,today", ()),
        ("may_shop", "yes", "no", ("--active-column", "may_shop")),
        ("fraud,Import status", ",0", "y,1", ("--blocked-column", "fraud", "--ignore-column", "import status")),
    ],
)
def test_who_may_sign_in(shop, column, allowed, barred, options):
    assert take_in(shop, f"email,{column}\na@b.org,{allowed}\nc@b.org,{barred}", *options).returncode == 0
    assert accounts(shop) == [("a@b.org", "active", None), ("c@b.org", "disabled", None)]


def test_only_a_column_whose_name_bars_people_stops_the_import(shop):
    for column, value in [("accountLocked", "1"), ("user_status", "0"), ("Konto gesperrt", "ja")]:
        refused = take_in(shop, f"email,{column}\na@b.org,\nc@b.org,{value}")
        assert f"The column '{column}'" in refused.stderr and "--ignore-column" in refused.stderr
    assert "line 2: the column 'active' does not say" in take_in(shop, "email,active\na@b.org,").stderr
    assert accounts(shop) == []
    harmless = "email,State,Estado,Bank,Locker,Payment status,Newsletter disabled\na@b.org,ON,NO,1,,paid,1"
    assert take_in(shop, harmless).returncode == 0


def test_rows_that_share_an_address_or_an_id(shop):
    own = HASHES["phpass"]
    rows = [
        ["email", "id", "passwd", "is_guest", "deleted"],
        ["guest.first@b.org", "", "", "", ""],
        ["Guest.first@b.org", "1", own, "0", "0"],
        ["marked@b.org", "2", HASHES["phpBB"], "1", "0"],
        ["marked@b.org", "3", HASHES["phpBB"], "0", "1"],
        ["marked@b.org", "4", own, "0", "0"],
        ["two.accounts@b.org", "5", own, "0", "0"],
        ["two.accounts@b.org", "6", own, "0", "0"],
        ["one.id@b.org", "7", own, "0", "0"],
        ["same.id@b.org", "7.0", own, "0", "0"],
        ["bad.account@b.org", "8", own, "0", "perhaps"],
        ["bad.account@b.org", "", "", "1", "0"],
        ["no.id@b.org", "0", "", "1", "0"],
        ["no.id.either@b.org", "0", "", "1", "0"],
    ]
    listed = take_in(shop, rows).stderr
    assert "line 8: lines 7 and 8 have the same address" in listed
    assert "line 9: lines 9 and 10 have the same id" in listed
    assert shop.sql("SELECT email, external_id, password_hash FROM accounts WHERE state = 'active' ORDER BY id") == [
        ("Guest.first@b.org", "1", own),
        ("marked@b.org", "4", own),
        ("no.id@b.org", None, None),
        ("no.id.either@b.org", None, None),
    ]
    assert "another address has this id" in take_in(shop, "email,id\nlater@b.org,4").stderr
    assert len(accounts(shop)) == 4


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("email,id\r\nann@example.com\xa0,7\r\n", "cp1252"),
        ("id,email\r\n7,ann@example.com\xa0\r\n", "cp1252"),
        ("customernumber;E-Mail-Adresse\n7;ann@example.com", "utf-8"),
        ("Numéro client;Adresse e-mail\n7;ann@example.com", "cp1252"),
        ("ID;Correo electrónico\n7;ann@example.com", "cp1252"),
        ("会員番号,メールアドレス\n7,ann@example.com", "cp932"),
    ],
)
def test_other_languages_and_code_pages(shop, content, encoding):
    take_in(shop, content, encoding=encoding)
    assert accounts(shop) == [("ann@example.com", "active", "7")]


def test_a_letter_that_depends_on_the_code_page_is_not_guessed(shop):
    content = "email\nzoe@bücher.example"
    assert "pass --encoding" in take_in(shop, content, encoding="mac-roman").stderr
    take_in(shop, content, "--encoding", "mac-roman", encoding="mac-roman")
    assert accounts(shop) == [("zoe@xn--bcher-kva.example", "active", None)]


def test_an_excel_file(shop, tmp_path):
    file, workbook = tmp_path / "customers.xlsx", openpyxl.Workbook()
    workbook.active.append(["Read the next sheet"])
    sheet = workbook.create_sheet("Customers")
    customers = [[7, "Zoë", ROWS[1][2], True], [8.0, None, "R@b.org", 0], [1e17, "", "c@b.org", 1]]
    for row in [["Title"], [], ROWS[0], *customers]:
        sheet.append(row)
    workbook.save(file)
    assert shop.cli("import", file).stderr.startswith("line 6: a spreadsheet has rounded the id")
    assert accounts(shop) == CLEAN

    with zipfile.ZipFile(file) as whole, zipfile.ZipFile(tmp_path / "cut.xlsx", "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: -99 if name.endswith("sheet2.xml") else None])
    assert "is damaged" in shop.cli("import", tmp_path / "cut.xlsx").stderr
    workbook.copy_worksheet(sheet)
    workbook.save(file)
    assert "any of the sheets" in shop.cli("import", file).stderr


def test_update_fills_in_and_bans_but_overwrites_nothing(shop, server):
    names = ("plain", "own", "banned", "barred")
    take_in(shop, [["email", "active"], *([f"{name}@example.com", int(name != "barred")] for name in names)])
    banned = shop.visitor()
    for name in ("own", "banned"):
        shop.ask(f"{name}@example.com", signup=False)
        shop.send()
        shop.visitor().use(server.to(f"{name}@example.com")[0], OTHER_PASSWORD)
    banned.sign_in("banned@example.com", OTHER_PASSWORD)
    rows = [["email", "id", "user_pass", "active"]]
    rows += [[f"{name}@example.com", name, HASHES["phpass"], int(name != "banned")] for name in names]
    before = shop.sql("SELECT * FROM accounts")
    assert "that --update would apply: 4" in take_in(shop, rows).stdout
    assert "Would update: 4" in take_in(shop, rows, "--update", "--dry-run").stdout
    assert shop.sql("SELECT * FROM accounts") == before and banned.email

    assert "Updated: 4" in take_in(shop, rows, "--update").stdout
    assert [row[1:] for row in accounts(shop)] == list(zip(["active"] * 2 + ["disabled"] * 2, names, strict=True))
    assert banned.email is None and shop.column("SELECT event FROM changes") == ["disabled"]
    tries = [("plain", OLD), ("own", OLD), ("own", OTHER_PASSWORD)]
    assert [shop.visitor().sign_in(f"{n}@example.com", typed).status_code for n, typed in tries] == [302, 200, 302]
    assert "has another id here" in take_in(shop, "email,id\nown@example.com,9", "--update").stderr
    assert "Updated: 0" in take_in(shop, rows, "--update").stdout


def test_odd_files_take_linear_time_and_keep_their_line_numbers(shop):
    # In quadratic time, the first two would outlast the command's time limit.
    open_quotes = take_in(shop, "email,a,b\n" + 'a@b.org,x","y\n' * 60_000 + "last@b.org,,")
    assert open_quotes.stderr.count("left open") == 60_000 and accounts(shop) == [("last@b.org", "active", None)]
    assert "Found no address column" in take_in(shop, (("(" * 100_000 + ",") * 9 + "\n") * 9).stderr
    too_long = take_in(shop, f"email\r\nfirst@b.org\r\n{'x' * (3 << 20)}\r\n")
    assert "Line 3 is longer than 1 MiB" in too_long.stderr and len(accounts(shop)) == 1


def test_old_passwords_work_and_become_argon2id(shop):
    take_in(shop, [["email", "user_pass"], *([f"c{n}@example.com", each] for n, each in enumerate(HASHES.values()))])
    for number, scheme in enumerate(HASHES):
        visitor, email = shop.visitor(f"192.0.2.{number}"), f"c{number}@example.com"
        assert [visitor.sign_in(email, each).status_code for each in (OLD + "x", OLD, OLD)] == [200, 302, 302], scheme
        assert visitor.open("/session").json["email_verified"] is False
    stored = shop.sql("SELECT DISTINCT substr(password_hash, 1, 31), imported_cost FROM accounts")
    assert stored == [("$argon2id$v=19$m=19456,t=2,p=1$", None)]


def test_only_72_bytes_of_a_bcrypt_password_count(shop):
    long = "é" * 50
    take_in(shop, [["email", "password"], ["ann@example.com", bcrypted(long.encode()[:72])]])
    assert shop.visitor().sign_in("ann@example.com", long).status_code == 302


def test_any_other_value_is_not_stored_and_a_reset_lets_them_in(shop, server):
    dear = [HASHES["bcrypt 2b"].replace("$04$", "$31$"), HASHES["Argon2i"].replace("m=64", "m=4000000")]
    values = ["my clear password", "5f4dcc3b5aa765d61d8327deb882cf99", HASHES["phpass"][:-1], *dear]
    result = take_in(shop, [["email", "password"], *([f"c{n}@example.com", each] for n, each in enumerate(values))])
    assert "forgot-password): 5" in result.stdout and shop.files_holding(*values) == []
    assert shop.visitor().sign_in("c0@example.com", values[0]).status_code == 200
    visitor = shop.visitor()
    visitor.post("/forgot-password", email="c0@example.com")
    shop.send()
    visitor.use(server.mails[0])
    visitor.sign_in("c0@example.com")
    assert visitor.open("/session").json["email_verified"] is True


def test_wordpress_hashed_a_password_trimmed_and_with_backslashes(shop):
    cases = [
        ("$wp$2y$10$VHSlVTKfcANBaj2ajvv6W.3I5911WJRFqOxHa5NCMaUQMjLb6sKw2", "kim's plum tractor", 302),
        (phpass.using(rounds=8).hash(r"a\"b\\c\'"), " a\"b\\c' ", 302),
        (phpass.using(rounds=8).hash("kim's"), "kim's", 302),
        (bcrypted(rb"kim\'s"), "kim's", 200),
    ]
    take_in(shop, [["email", "user_pass"], *([f"c{n}@example.com", case[0]] for n, case in enumerate(cases))])
    for number, (_, typed, status) in enumerate(cases):
        assert [shop.visitor().sign_in(f"c{number}@example.com", typed).status_code for _ in "12"] == [status] * 2


@pytest.mark.parametrize("typed", ["wrong", "it's wrong"])
def test_a_failed_sign_in_does_the_same_work_for_every_kind_of_account(shop, monkeypatch, typed):
    kinds = [*HASHES.values(), bcrypted(b"dearer", cost=7), phpass.using(rounds=11).hash("dearer"), ""]
    take_in(shop, [["email", "password"], *([f"c{n}@example.com", each] for n, each in enumerate(kinds))])
    shop.customer("own@example.com")
    real, work = hashes._matches, []

    def counting(password, stored):
        cost = hashes.cost_of(stored)
        work[-1][cost.scheme] += cost.rounds
        return real(password, stored)

    monkeypatch.setattr(hashes, "_matches", counting)
    for name in ["nobody", "own", *(f"c{n}" for n in range(len(kinds)))]:
        work.append(Counter())
        assert shop.visitor().sign_in(f"{name}@example.com", typed).status_code == 200
    assert work[0]["bcrypt"] == 2**7 * (1 + ("'" in typed)) and all(each == work[0] for each in work)


def test_an_export_imports_as_it_was_and_holds_no_formula(shop, cleanup, tmp_path):
    shop.customer("ann@example.com")
    shop.ask("unconfirmed@example.com")
    shop.ask("stranger@example.com", signup=False)
    odd = [["=cmd@example.com", "=1+1", "1"], ["-x@example.com", "@SUM(A1)", "0"], ["'+y@example.com", 'é,"', "1"]]
    take_in(shop, [["email", "id", "active"], *odd])
    shop.sql("UPDATE accounts SET created_at = created_at - 99999999")
    exported = shop.cli("export").stdout
    cells = [cell for row in csv.reader(io.StringIO(exported)) for cell in row]
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in cells) and "unconfirmed@" not in exported
    other = cleanup(Shop(tmp_path / "other"))
    assert take_in(other, exported).returncode == 0
    kept = """SELECT email, public_id, external_id, state, password_hash, email_verified, created_at / 1000
              FROM accounts WHERE state IN ('active', 'disabled')"""
    assert sorted(other.sql(kept)) == sorted(shop.sql(kept)) and len(other.sql(kept)) == 4
    assert other.visitor().sign_in("ann@example.com", PASSWORD).status_code == 302


@settings(derandomize=True, database=None, max_examples=300)
@given(st.text("'=+-@ \t1a"))
def test_defusing_a_cell_can_be_undone(text):
    assert unescape_cell(escape_cell(text)) == text and not escape_cell(text).lstrip(" ").startswith(tuple("=+-@"))


def test_one_person_and_the_audit_trail_export(shop, server):
    server.script.append("drop")
    shop.customer("ann@example.com")
    shop.customer("bob@example.com")
    text = shop.cli("export", " ANN@example.com").stdout
    held = json.loads(text)
    assert (held["account"]["email"], held["account"]["has_password"]) == ("ann@example.com", 1)
    assert [held["attempts"][0]["outcome"], held["resolutions"][0]["kind"]] == ["unknown", "link_opened"]
    assert [event["event"] for event in held["audit"]] == ["signup_asked", "confirmed"]
    assert "bob" not in text and "argon2" not in text
    assert shop.cli("export", "").stdout == ""
    trail = list(csv.DictReader(io.StringIO(shop.cli("export", "--audit").stdout)))
    assert [row["event"] for row in trail] == ["signup_asked", "confirmed"] * 2 + ["exported"]
