"""Real Django shops on loopback: bare, with Oscar, and with allauth. The benchmark times the bare one too.

Each has a page /me/ that gives {"user", "email", "orders", "basket", "messages"} as JSON, and takes ?add=ITEM.
"""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support.shop import environment, free_port, is_listening, running, wait_for

TURN_ON = "import shopdoor_django\nshopdoor_django.configure(globals())\n"
IMPORTS = """
import json
from django.apps import apps
from django.contrib.auth import authenticate, get_user_model
User, model = get_user_model(), apps.get_model
"""


class Django:
    name = "django"

    def __init__(self, folder, kind="bare", settings=""):
        self.folder, self.port, self.server = Path(folder), free_port(), ExitStack()
        self.origin, self.settings = f"http://127.0.0.1:{self.port}", f"from {kind}_settings import *\n{settings}\n"
        self.environment = environment() | {"DJANGO_SETTINGS_MODULE": "settings", "PYTHONPATH": str(self.folder)}
        shutil.copytree(Path(__file__).with_name("django_project"), self.folder, dirs_exist_ok=True)
        self.write_settings("")
        assert (done := self.manage("migrate", "--run-syncdb")).returncode == 0, done.stderr
        self.restart("")

    def write_settings(self, text):
        (self.folder / "settings.py").write_text(self.settings + text)
        for compiled in self.folder.glob("__pycache__/settings.*"):  # Python tells versions apart only to the second
            compiled.unlink()

    def restart(self, settings=TURN_ON):
        self.server.close()
        self.write_settings(settings)
        log = self.server.enter_context((self.folder / "server.log").open("a"))
        command = [sys.executable, "-m", "gunicorn", "--no-control-socket", "--preload", "--threads", 4, "wsgi"]
        command += ["--keep-alive", 0, "--graceful-timeout", 1, "-b", f"127.0.0.1:{self.port}"]
        self.server.enter_context(running(command, cwd=self.folder, env=self.environment, stdout=log, stderr=log))
        wait_for(lambda: is_listening(self.port))

    def connect(self, shop, shopdoor_port):
        """Write the bridge and turn it on. Serve Shopdoor after this, since it may set SHOP_KEY."""
        done = shop.cli("connect", "django", "--bind", f"127.0.0.1:{shopdoor_port}")
        assert done.returncode == 0, done.stderr
        shutil.copy(shop.path / "deploy/shopdoor_django.py", self.folder)
        self.restart()

    def manage(self, *args, stdin=""):
        command = [sys.executable, "-m", "django", *args]
        return subprocess.run(command, input=stdin, env=self.environment, capture_output=True, text=True)

    def evaluate(self, code, stdin=""):
        done = self.manage("shell", "-v", "0", "-c", IMPORTS + textwrap.dedent(code), stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def bridge(self, operation, stdin=""):
        return self.evaluate(f"import shopdoor_django; shopdoor_django.{operation}()", stdin)

    def export(self):
        return self.bridge("export")

    def add_users(self, emails, password, staff=()):
        """Each with one order, and named after the first part of their address."""
        code = f"""
            made = {{}}
            for email in {[*emails, *staff]!r}:
                flags = dict.fromkeys(["is_staff", "is_superuser"], email in {staff!r})
                user = User.objects.create_user(email.partition("@")[0], email, {password!r}, **flags)
                made[email] = user.store_orders.create().user_id
            print(json.dumps(made))"""
        return json.loads(self.evaluate(code))

    def add_user(self, email, password, staff=False):
        return self.add_users([] if staff else [email], password, [email] if staff else [])[email]

    def column(self, statement, *values):
        with closing(sqlite3.connect(self.folder / "db.sqlite3", timeout=20, isolation_level=None)) as connection:
            return [row[0] for row in connection.execute(statement, values)]

    def user(self, pk, column):
        return next(iter(self.column(f"SELECT {column} FROM auth_user WHERE id = ?", pk)), None)

    def mails_to(self, email):
        """Those that the shop sent by itself."""
        texts = [file.read_text() for file in sorted(self.folder.glob("mail/*"), key=lambda file: file.stat().st_mtime)]
        return [text for text in texts if re.search(f"^To: {re.escape(email)}$", text, re.M)]

    @property
    def log(self):
        return (self.folder / "server.log").read_text()

    def close(self):
        self.server.close()
