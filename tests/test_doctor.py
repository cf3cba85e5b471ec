"""The doctor, aimed only at stand-ins on loopback."""

import io
import os
import re
import shutil
import socket
import zipfile

import pytest
import trustme
from PIL import Image

from shopdoor.home import note_heartbeat
from tests.support.doctor import Doctor, Site
from tests.support.mail_server import MailServer
from tests.support.shop import ADMIN, ROOT, free_port, wait_for


@pytest.fixture
def doctor(shop, cleanup):
    return cleanup(Doctor(shop))


def test_the_doctor_passes_a_healthy_home_and_sends_only_its_test_mail(shop, doctor, server):
    shop.send()
    shop.ask("queued@example.com")
    assert doctor.problems("--send-to", ADMIN) == ""
    assert [mail.to for mail in server.mails] == [ADMIN]
    assert server.mails[0].link.endswith("/link?t=test") and shop.visitor().use(server.mails[0]).status_code == 404


def test_the_doctor_names_faults_of_the_home(shop, doctor):
    (shop.path / "secret.key").chmod(0o644)
    shop.sql("DROP INDEX one_active_intent")
    found = doctor.problems()
    assert all(words in found for words in ("chmod 600", "one_active_intent", "has never run", "cron is running"))
    (shop.path / "settings.env").write_text("broken")
    assert "chmod 600" in doctor.problems(), "the files are checked even if the home cannot be opened"


def test_the_doctor_names_faults_of_the_transport(shop, doctor, server, cleanup, certified):
    shop.send()
    encrypted = cleanup(MailServer(tls=certified(), login=("shop", "right")))
    untrusted = cleanup(MailServer(starttls=certified(issuer=trustme.CA())))
    wrong_login = {"smtp_port": encrypted.port, "smtp_security": "tls", "smtp_user": "shop", "smtp_password": "sekrit"}
    assert "port is wrong or blocked" in doctor.problems(smtp_port=free_port())
    assert "tls for 465, starttls for 587" in doctor.problems(smtp_security="tls")
    assert "certificate is" in doctor.problems(smtp_port=untrusted.port, smtp_security="starttls")
    assert "login was refused" in (found := doctor.problems(**wrong_login)) and "sekrit" not in found
    server.refusals["shop@example.com"] = "553 5.7.1 Sender address rejected"
    assert "sender address was refused" in doctor.problems()


def test_the_doctor_tells_a_blocked_port_from_one_that_waits_for_tls(shop, doctor, cleanup, certified):
    shop.send()
    encrypted = cleanup(MailServer(tls=certified()))
    # A listener with a full backlog drops further connections in silence, as a firewall does.
    full = cleanup(socket.create_server(("127.0.0.1", 0), backlog=0))
    cleanup(socket.create_connection(full.getsockname()))
    blocked = shop.start("-m", "shopdoor", "doctor", **doctor.settings(smtp_port=full.getsockname()[1]))
    assert "expects TLS from the start" in doctor.problems(smtp_port=encrypted.port, smtp_security="starttls")
    assert "probably blocked" in blocked.communicate()[0]


def test_the_web_service_running_stopped_and_on_deleted_files(shop, doctor, tmp_path):
    shop.send()
    port = free_port()
    own = {"base_url": f"http://127.0.0.1:{port}/account"}
    doctor.bind = f"127.0.0.1:{port}"
    down = doctor.problems(**own)
    assert "web service does not answer" in down and "cannot be opened: nothing answers" in down
    shop.serve(port, **own)
    assert doctor.problems(**own) == ""
    shop.home.close()
    shop.cli("backup", tmp_path / "backup.zip")
    shutil.rmtree(shop.path)
    shop.cli("restore", tmp_path / "backup.zip")
    assert "It may hold older files" in doctor.problems(**own)


def test_the_proxy_and_its_certificate(shop, doctor, cleanup, certified):
    shop.send()

    def through(site, scheme="https"):
        return doctor.problems(base_url=f"{scheme}://{site.address}")

    proxy = cleanup(Site(certified()))
    assert through(proxy) == ""
    assert "refuse its certificate" in through(cleanup(Site(certified("other.example"))))
    assert "no working HTTPS" in through(doctor.site)
    proxy.pages["/health"] = (502, "Bad Gateway")
    assert "gets no answer from the web service" in through(proxy)
    proxy.pages["/health"] = (200, "<h1>The shop</h1>")
    assert "is not from Shopdoor" in through(proxy)


def test_closed_paths_must_turn_a_guest_away(shop, doctor):
    shop.send()
    doctor.site.pages |= {"/vip": (302, ""), "/club": (200, "For members")}
    said = doctor.run(closed_paths="/vip/, /club")
    assert "/vip turns a guest away" in said and "/club is open" in said


def test_a_connected_shop_must_be_asking(shop, doctor):
    shop.send()
    shop.cli("connect", "django")
    assert "bridge has never asked" in doctor.problems()
    note_heartbeat(shop.path, "shop_asked", shop.now())
    assert doctor.problems() == ""


def test_each_overridden_page_is_rendered(shop, doctor):
    shop.send()
    pages = ["account", "admin/customer", "check-mail", "link", "link-dead", "link-move", "delete-account"]
    (shop.path / "templates/admin").mkdir()
    for page in pages:
        (shop.path / f"templates/{page}.html").write_text("<p>\n{{ customer.name }}")
    (shop.path / "templates/signup.html").write_text("\n{% if form.errors %}{{ shop.nmae }}{% endif %}")
    (shop.path / "templates/error.html").write_text("\n{% if status == 429 %}{{ minuets }}{% endif %}")
    found = re.findall(r"templates/(\S+)\.html, line 2: UndefinedError", doctor.problems())
    assert sorted(found) == sorted([*pages, "signup", "error"]) and shop.events == []
    (shop.path / "templates/layout.html").write_text("<p>\n{% if shop %}")
    assert "layout.html, line 2" in doctor.problems()


def test_good_overrides_pass_and_a_misnamed_one_is_noted(shop, doctor):
    shop.send()
    shutil.copytree(ROOT / "templates", shop.path / "templates", dirs_exist_ok=True)
    (shop.path / "templates/sign-up.html").write_text("Ours")
    said = doctor.run(languages="de,en")
    assert "PROBLEM" not in said and "No page used templates/sign-up.html" in said


def test_a_released_home_passes_after_its_upgrade(shop, doctor, server):
    shop.home.close()
    backup = ROOT / "tests/released/1/backup.zip"
    assert any(name.startswith("templates/") for name in zipfile.ZipFile(backup).namelist())
    shop.cli("restore", backup, "--yes")
    assert "Every page opens with your templates" in doctor.run("--send-to", ADMIN, smtp_port=server.port)
    assert server.to(ADMIN)


def test_a_broken_translation_is_named_once(shop, doctor):
    shop.send()
    (shop.path / "translations/de.po").write_bytes(b"\xff")
    (shop.path / "templates/signup.html").write_text("Ours")
    [found] = doctor.problems("--send-to", ADMIN, languages="de").splitlines()
    assert "de.po is not UTF-8" in found


def picture(kind):
    Image.new("RGB", (64, 64), "teal").save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [
        ("logo.svg", b'<svg xmlns="http://www.w3.org/2000/svg"/>', True),
        ("logo.png", picture("PNG"), True),
        ("logo.png", picture("JPEG"), True),
        ("logo.png", picture("TIFF"), False),
        ("logo.svg", b"<svg/>", False),
        ("logo.png", b'<svg xmlns="http://www.w3.org/2000/svg"/>', False),
        ("logo.png", picture("PNG")[:50], False),
        ("logo.pdf", b"%PDF-1.7", False),
    ],
    ids=range(8),
)
def test_the_logo(shop, doctor, name, content, shown):
    (shop.path / "static" / name).write_bytes(content)
    assert ("A browser cannot show" not in doctor.problems(logo=name)) == shown


@pytest.mark.parametrize(
    ("spf", "dmarc", "words"),
    [
        (["other", "v=spf1 include:mail.example -all"], ["v=DMARC1; p=reject"], []),
        ([], [], ["no SPF record", "no DMARC record"]),
        (["v=spf1 mx ~all", "v=spf1 a ~all"], ["v=DMARC1; p=none", "v=DMARC1; p=reject"], ["2 SPF", "2 DMARC"]),
        (["v=spf1 -all"], ["v=DMARC1; p=none; sp=reject"], ["lets nobody send", "says to reject"]),
    ],
)
def test_spf_and_dmarc(shop, doctor, spf, dmarc, words):
    shop.send()
    doctor.resolver.records = {"shop.example.com": spf, "_dmarc.example.com": dmarc}
    found = doctor.problems(mail_from="help@shop.example.com").splitlines()
    assert all(each in line for each, line in zip(words, found, strict=True))


def test_no_dns_answer_is_no_problem(shop, doctor):
    shop.send()
    doctor.resolver.records = None
    assert "Could not check SPF and DMARC" in (said := doctor.run()) and "PROBLEM" not in said


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("dsn=2.0.0, status=sent", "ok       Postfix passed the test mail on"),
        ("dsn=4.4.1, status=deferred", "PROBLEM  The test mail was deferred"),
        ("dsn=5.1.1, status=bounced", "PROBLEM  The test mail bounced (code 5.1.1): the address does not exist"),
    ],
)
def test_the_test_mail_is_followed_through_the_postfix_log(shop, doctor, server, tmp_path, status, words):
    log = tmp_path / "mail.log"
    log.touch()
    sending = shop.start("-m", "shopdoor", "doctor", "--send-to", ADMIN, **doctor.settings(postfix_log=log))
    [mail] = wait_for(lambda: server.mails)
    line = "Jan  5 10:00:00 vm postfix/{}[1]: Q00001: {}\n".format
    log.write_text(line("cleanup", f"message-id={mail.id}") + line("smtp", f"to=<{ADMIN}>, relay=none, {status} (x)"))
    assert words in sending.communicate()[0]


@pytest.mark.parametrize("name", ["settings.env", "secret.key", "shopdoor.sqlite3", "in-use", "templates"])
def test_no_state_of_the_home_gives_a_traceback(shop, doctor, name):
    shop.home.close()
    file = shop.path / name
    damages = [file.mkdir, lambda: file.write_bytes(b"\xff\0" * 999), lambda: file.symlink_to(file)]
    for damage in damages:
        shutil.rmtree(file) if os.path.isdir(file) else file.unlink()
        damage()
        assert "PROBLEM" in doctor.run()


def test_an_unknown_schema_or_a_missing_table(shop, doctor):
    shop.sql("DROP TABLE leases")
    assert "no such table" in doctor.problems()
    shop.sql("PRAGMA user_version = 99")
    assert "schema version 99" in doctor.problems()
