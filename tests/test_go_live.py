"""docs/go-live.md, followed on loopback by an unprivileged user with an empty environment.

INSTALLED_SHOPDOOR names the `shopdoor` program to use; .ci/run points it at an install outside the checkout.
"""

import json
import os
import pwd
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.docs import save_example
from tests.support.http import Browser
from tests.support.shop import ADMIN, PASSWORD, free_port, is_listening, program, running, wait_for

ANN = "ann@example.com"
SPELLINGS = ["Remote-User", "Remote-Email", "Remote_User", "Remote_Email", "REMOTE_USER"]
FORGED = dict.fromkeys(SPELLINGS + [f"Remote{one}External{two}Id" for one in "-_" for two in "-_"], "forged")
GUEST = {"User": "", "Email": "", "External-Id": ""}


class Machine:
    """A folder, a user and the processes started as that user."""

    def __init__(self, stack):
        self.stack, self.folder = stack, Path(tempfile.mkdtemp(prefix="shopdoor go%live "))
        stack.callback(shutil.rmtree, self.folder)
        self.home = self.folder / ".shopdoor"
        self.shopdoor = Path(os.environ.get("INSTALLED_SHOPDOOR") or Path(sys.executable).with_name("shopdoor"))
        self.options = {"cwd": "/", "env": {}}
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self.options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        if self.run("/bin/sh", "-c", '"$0" --version', self.shopdoor, check=False).returncode:
            pytest.skip(f"an unprivileged user cannot run {self.shopdoor}")

    def run(self, *command, stdin="", check=True, **variables):
        options = self.options | {"env": variables, "input": stdin, "capture_output": True, "text": True}
        done = subprocess.run(list(map(str, command)), **options)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def start(self, name, *command, **variables):
        log = self.stack.enter_context((self.folder / f"{name}.log").open("a"))
        options = self.options | {"env": variables, "stdout": log, "stderr": log}
        return self.stack.enter_context(running(command, **options))

    def deploy_file(self, name, *changes):
        text = (self.home / "deploy" / name).read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new, 1)
        return text


@pytest.fixture
def machine():
    with ExitStack() as stack:
        yield Machine(stack)


def start_nginx(machine, port):
    folder = machine.folder
    site = machine.deploy_file(
        "nginx.conf",
        (f"listen {port}", f"listen 127.0.0.1:{port}"),
        ("listen [::]:", "listen [::1]:"),
        ("/etc/letsencrypt/live/localhost/fullchain.pem", "site.pem"),
        ("/etc/letsencrypt/live/localhost/privkey.pem", "site.pem"),
        ("/var/log/nginx/shopdoor.log", "access.log"),
        ("location / {", "location / { client_max_body_size 9m;"),
    )
    temporary = "".join(f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    # The laxest setting that an owner's nginx might have.
    (folder / "nginx.conf").write_text(
        f"daemon off; pid nginx.pid; events {{}} http {{ {temporary} underscores_in_headers on;\n{site} }}"
    )
    machine.start("nginx", program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr")


def start_caddy(machine, port):
    pem = f'"{machine.folder}/site.pem"'
    site = machine.deploy_file(
        "Caddyfile",
        ("\n{\n", "\n{\n\tadmin off\n\tauto_https off\n\tocsp_stapling off\n"),
        (f":{port} {{\n", f":{port} {{\n\tbind 127.0.0.1 [::1]\n\ttls {pem} {pem}\n"),
    )
    (machine.folder / "Caddyfile").write_text(site)
    command = [program("caddy"), "run", "--adapter", "caddyfile", "--config", machine.folder / "Caddyfile"]
    machine.start("caddy", *command, HOME=str(machine.folder))


@pytest.mark.parametrize("start_proxy", [start_nginx, start_caddy])
def test_from_init_to_a_protected_page(machine, server, authority, start_proxy):
    port, bind_port, shop_port = free_port(), free_port(), free_port()
    owner = {"HOME": str(machine.folder)}
    machine.run(
        *(machine.shopdoor, "init", "--bind", f"127.0.0.1:{bind_port}", "--shop", f"127.0.0.1:{shop_port}"),
        SHOPDOOR_BASE_URL=f"https://localhost:{port}/account",
        SHOPDOOR_SHOP_NAME="Café Ümlaut",
        SHOPDOOR_CLOSED_PATHS="/members",
        SHOPDOOR_MAIL_FROM="shop@example.com",
        SHOPDOOR_SMTP_HOST="127.0.0.1",
        SHOPDOOR_SMTP_PORT=str(server.port),
        **owner,
    )
    assert os.listdir(machine.folder) == [".shopdoor"]
    machine.run(machine.shopdoor, "admin", "add", ADMIN, "--password-stdin", stdin=PASSWORD, **owner)

    unit = dict(line.split("=", 1) for line in machine.deploy_file("shopdoor.service").splitlines() if "=" in line)
    assert pwd.getpwnam(unit["User"]).pw_uid == machine.home.stat().st_uid != 0
    web = machine.start("web", *shlex.split(unit["ExecStart"].replace("%%", "%")))
    sender_line = machine.deploy_file("crontab").splitlines()[1].partition(" 2>&1 |")[0]  # not into the system's log
    *schedule, cron_command = sender_line.split(maxsplit=5)
    assert schedule == ["*"] * 5
    machine.start("cron", "/bin/sh", "-c", "exec " + cron_command.replace(r"\%", "%"))
    save_example("headers_shop.py", machine.folder)
    with (machine.folder / "headers_shop.py").open("a") as shop_code:
        shop_code.write('app.post("/")(lambda: str(len(request.get_data())))')
    # Many servers read Remote_User as Remote-User. Flask's own drops it, which would hide a proxy that lets it in.
    gunicorn = [machine.shopdoor.with_name("gunicorn"), "--no-control-socket", "--header-map", "dangerous"]
    machine.start("shop", *gunicorn, "--chdir", machine.folder, "-b", f"127.0.0.1:{shop_port}", "headers_shop:app")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(machine.folder / "site.pem")
    start_proxy(machine, port)
    wait_for(lambda: all(map(is_listening, (port, bind_port, shop_port))))

    tls = ssl.create_default_context()
    browser = Browser(f"https://localhost:{port}", tls)
    wait_for(lambda: browser.get("/account/health").status == 200)
    authority.cert_pem.write_to_path(machine.folder / "ca.pem")
    stand_ins = {"SHOPDOOR_RESOLVER": f"127.0.0.1:{free_port()}", "SSL_CERT_FILE": str(machine.folder / "ca.pem")}
    assert "PROBLEM" not in machine.run(machine.shopdoor, "doctor", "--send-to", ADMIN, **owner, **stand_ins).stdout

    for open_page in ("/", "/?optional=0", "/?optional=1"):
        assert json.loads(browser.get(open_page, FORGED).text) == GUEST
    for closed in ("/members/x?optional=1", "//members/x", "/account/../members/x", "/%6dembers/x", "/members/x?a=1"):
        turned_away = browser.get(browser.origin + closed, FORGED | {"X-Forwarded-Uri": "/"})
        assert turned_away.status == 302, closed
    assert "Sign in" in browser.get(turned_away.headers["Location"]).text
    assert browser.submit("/account/signup", email=ANN).status == 302
    [mail] = wait_for(lambda: server.to(ANN))
    assert browser.submit(mail.link, password=PASSWORD).headers["Location"] == "/members/x?a=1"
    identity = GUEST | {"User": json.loads(browser.get("/account/session").text)["id"], "Email": ANN}
    assert [json.loads(browser.get(page, FORGED).text) for page in ("/members/x", "/")] == [identity] * 2

    # Four visitors who never finish their posts hold neither of the two workers.
    with ExitStack() as slow:
        for _ in range(4):
            plain = socket.create_connection(("127.0.0.1", port))
            slow.enter_context(tls.wrap_socket(plain, server_hostname="localhost")).sendall(
                f"POST /account/signup HTTP/1.1\r\nHost: localhost:{port}\r\nContent-Length: 99\r\n"
                "Content-Type: application/x-www-form-urlencoded\r\n\r\nemail=".encode()
            )
        assert browser.submit("/account/logout").status == 302
    assert browser.get("/members/x").status == 302
    # The proxy refuses on the stated length and hangs up, so a body would race with that.
    assert browser.get("/account/signup", {"Content-Length": "30000"}, data=b"").status == 413

    upload = b"x" * (2 << 20)
    assert browser.get("/", data=upload).text == str(len(upload))

    web.terminate()
    web.wait()
    assert "WORKER TIMEOUT" not in (machine.folder / "web.log").read_text()
    assert browser.get(mail.link).status == 502
    assert browser.get("/members/x", FORGED).status >= 500
    assert json.loads(browser.get("/", FORGED).text) == GUEST
    assert browser.get("/", data=upload).text == str(len(upload))
    logs = "".join(log.read_text() for log in machine.folder.glob("*.log"))
    assert "/account/link" in logs and mail.token not in logs and ANN not in logs
    assert (machine.folder / "cron.log").read_text() == ""


def test_another_user_is_refused_and_leaves_no_file(shop):
    shop.home.close()
    if os.geteuid() == 0:
        os.chown(shop.path, pwd.getpwnam("nobody").pw_uid, -1)
    else:
        shop.path = Path("/usr")
    before, owner = sorted(os.listdir(shop.path)), shop.path.owner()
    for command in (["send"], ["status"], ["serve"], ["init"], ["doctor"], ["upgrade"], ["restore", "x", "--yes"]):
        refused = shop.cli(*command)
        assert refused.returncode == 1 and f"sudo -u {owner}" in refused.stdout + refused.stderr
    assert sorted(os.listdir(shop.path)) == before
