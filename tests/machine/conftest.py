"""A fresh Debian under real systemd and cron, in a container whose only network is its own loopback.

These tests need root, debootstrap and systemd-container, and take minutes. So they run only with `pytest -m machine`.
"""

import os
import pty
import select
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import trustme

from tests.support.shop import ROOT, running, wait_for

PACKAGES = """systemd systemd-sysv dbus cron python3-venv sudo ca-certificates curl apache2 libapache2-mod-php php-cli
    php-mysql mariadb-server wordpress"""
RELEASE_1_1 = "483614f"


def pytest_configure(config):
    config.addinivalue_line("markers", "machine: boots Debian in a container; runs only with -m machine")


def pytest_collection_modifyitems(config, items):
    if "machine" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("machine")])
        items[:] = [item for item in items if not item.get_closest_marker("machine")]


@pytest.fixture(scope="session")
def debian(request):
    """Kept in pytest's cache. Each boot gets an overlay, and leaves it unchanged."""
    tree = request.config.cache.mkdir("debian") / "bookworm"
    if not tree.exists():
        include = "--include=" + ",".join(PACKAGES.split())
        subprocess.run(["debootstrap", "--variant=minbase", include, "bookworm", f"{tree}.new"], check=True)
        os.rename(f"{tree}.new", tree)
    return tree


@pytest.fixture(scope="session")
def wheels(request):
    folder = request.config.cache.mkdir("wheels")
    for source in (ROOT, f"git+file://{ROOT}@{RELEASE_1_1}", "Django"):
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "-w", folder, source], check=True)
    return folder


class Machine:
    def __init__(self, init):
        self.enter = ["nsenter", "--all", "--target", init, "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"]

    def _as(self, user, script):
        return [*self.enter, "runuser", "-u", user, "--", "sh", "-ec", f"cd 2>/dev/null || true; {script}"]

    def run(self, script, stdin="", user="root", status=0):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(self._as(user, script), input=stdin, timeout=600, **pipes)
        assert status in (None, done.returncode), done.stdout
        return done.stdout

    def type(self, *commands, **options):
        """As the owner would. With -s, it shows what they see, and how long it took."""
        said = ""
        for command in commands:
            began = time.monotonic()
            said += (answer := self.run(command, user="owner", **options))
            print(f"$ {command}\n{answer}[{time.monotonic() - began:.1f} s]")
        return said

    @contextmanager
    def terminal(self, command):
        """Gives a function that waits for a question, types the answer, and returns what was shown."""
        keyboard, screen = pty.openpty()
        ends = {"stdin": screen, "stdout": screen, "stderr": screen, "start_new_session": True}

        def answer(question, text=None):
            shown = ""
            while question not in shown or (text is not None and not shown.endswith(": ")):
                wait_for(lambda: select.select([keyboard], [], [], 0)[0] or process.poll() is not None, 120)
                assert select.select([keyboard], [], [], 0)[0], shown
                shown += os.read(keyboard, 4096).decode(errors="replace")
            print(shown, end="")
            if text is not None:
                os.write(keyboard, f"{text() if callable(text) else text}\n".encode())
            return shown

        with running(self._as("owner", command), **ends) as process:
            yield answer
            assert process.wait(60) == 0

    def write(self, path, text):
        self.run(f"cat > {shlex.quote(path)}", text)


@pytest.fixture
def machine(debian, wheels):
    """With Debian's WordPress at https://shop.test behind Apache, one customer, and a mail server on port 2525."""
    boot = ["systemd-nspawn", "-q", "-D", debian, "--volatile=overlay", "--boot", "--private-network", "--register=no"]
    boot += ["--keep-unit", "--console=passive", f"--bind-ro={wheels}:/wheels"]
    with ExitStack() as stack:
        container = stack.enter_context(running(boot, stdout=subprocess.DEVNULL))
        children = Path(f"/proc/{container.pid}/task/{container.pid}/children")

        def find_init():
            time.sleep(0.5)
            return [pid for pid in children.read_text().split() if Path(f"/proc/{pid}/comm").read_text() == "systemd\n"]

        machine = Machine(*wait_for(find_init))
        wait_for(
            lambda: machine.run("systemctl is-system-running", status=None).strip() in ("running", "degraded"), 120
        )
        authority = trustme.CA()
        machine.write("/usr/local/share/ca-certificates/test.crt", authority.cert_pem.bytes().decode())
        machine.write(
            "/etc/site.pem", authority.issue_cert("shop.test").private_key_and_cert_chain_pem.bytes().decode()
        )
        machine.run(Path(__file__).with_name("shop.sh").read_text())
        yield machine
