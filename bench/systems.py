"""Each system under test: a fresh database of customers c0@example.com and up, gunicorn, and its cron command."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path

from bench.wire import SlowWire
from shopdoor.accounts.passwords import hash_password
from tests.support.mail_server import MailServer
from tests.support.shop import PASSWORD, ROOT, Shop, environment, free_port, is_listening, running, wait_for

WORK = ROOT / "bench/.work"
PEERS = ROOT / "bench/peers"
CUSTOMERS = 2000
SHOP_KEY = "k" * 40
NO_LIMITS = {"client_limit": 10**9, "signup_mails_per_hour": 10**9}


@cache
def python_of(kind):
    python = WORK / kind / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", WORK / kind], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", PEERS / f"{kind}.txt"], check=True)
    return python


class System:
    """Use as a context manager. Output goes to a file in its folder."""

    sender = None  # the cron command, if it has a queue

    def __init__(self, customers=CUSTOMERS, round_trip=0, **settings):
        self.customers, self.round_trip, self.settings = customers, round_trip, settings

    def __enter__(self):
        WORK.mkdir(exist_ok=True)
        with ExitStack() as self.stack:
            self.folder = Path(tempfile.mkdtemp(dir=WORK))
            self.stack.callback(shutil.rmtree, self.folder)
            self.log = self.stack.enter_context((self.folder / "log").open("a"))
            self.server, self.port = self.stack.enter_context(closing(MailServer())), free_port()
            self.smtp_port = self.server.port
            if self.round_trip:
                self.smtp_port = self.stack.enter_context(closing(SlowWire(self.server.port, self.round_trip))).port
            self.web = self.start(self.prepare())
            wait_for(lambda: is_listening(self.port) and len(self.workers) == 2)
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *error):
        self.stack.close()

    def start(self, command, **variables):
        variables = self.env | {name: str(value) for name, value in variables.items()}
        return self.stack.enter_context(
            running(command, cwd=self.folder, env=variables, stdout=self.log, stderr=self.log)
        )

    def start_sender(self, connections=None):
        return self.start(self.sender, **{self.connections_variable: connections} if connections else {})

    def asks_for_password(self, path):
        return path != self.forgot

    def retry_failed(self):
        """Whatever else the system's own cron lines do between two sends."""

    @property
    def workers(self):
        return Path(f"/proc/{self.web.pid}/task/{self.web.pid}/children").read_text().split()


class Shopdoor(System):
    signup, forgot = "/signup", "/forgot-password"
    connections_variable = "SHOPDOOR_CONNECTIONS"
    program = (sys.executable, "-m", "shopdoor")
    sender = (*program, "send")

    def asks_for_password(self, path):
        return path.endswith("/login")

    def prepare(self):
        ports = {"base_url": f"http://127.0.0.1:{self.port}", "smtp_port": self.smtp_port}
        settings = NO_LIMITS | ports | {"shop_key": SHOP_KEY} | self.settings
        self.shop = self.stack.enter_context(closing(Shop(self.folder / "home", self.server, **settings)))
        self.database, self.env = self.shop.home.db.path, environment(home=self.shop.path)
        self.shop.sql(
            """WITH RECURSIVE up(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up LIMIT ?)
               INSERT INTO accounts (email, state, email_verified, password_hash, created_at, asked_at)
               SELECT 'c' || n || '@example.com', 'active', 1, ?, ?3, ?3 FROM up""",
            *(self.customers, hash_password(PASSWORD), self.shop.now()),
        )
        return [*self.program, "serve", "--bind", f"127.0.0.1:{self.port}", "--workers", 2]


class Peer(System):
    connections_variable = "CONNECTIONS"

    def prepare(self):
        python = python_of(self.kind)
        self.database, self.manage = self.folder / "db.sqlite3", [python, PEERS / f"{self.kind}_site.py"]
        own = {"SMTP_PORT": str(self.smtp_port), "PYTHONPATH": str(PEERS), "TMPDIR": str(self.folder)}
        self.env = os.environ | own | self.variables
        assert self.start([*self.manage, "seed", self.customers]).wait() == 0, Path(self.log.name).read_text()
        options = ["--no-control-socket", "--preload", "--workers", 2, "--bind", f"127.0.0.1:{self.port}"]
        return [python, "-m", "gunicorn", *options, f"{self.kind}_site:app"]


class FlaskSecurity(Peer):
    kind, signup, forgot = "flask", "/register", "/reset"

    @property
    def variables(self):
        return {}


class Allauth(Peer):
    kind, signup, forgot = "django", "/signup/", "/password/reset/"

    def __init__(self, queue, tuned, *args, **settings):
        super().__init__(*args, **settings)
        self.queue, self.variables = queue, {"QUEUE": queue, "TUNED": str(int(tuned))}

    @property
    def sender(self):
        return [*self.manage, "send_mail" if self.queue == "mailer" else "send_queued_mail"]

    def retry_failed(self):
        if self.queue == "mailer":
            self.start([*self.manage, "retry_deferred"]).wait()


SYSTEMS = {
    "Shopdoor": Shopdoor,
    "Flask-Security": FlaskSecurity,
    "allauth + mailer": partial(Allauth, "mailer", False),
    "allauth + mailer, tuned": partial(Allauth, "mailer", True),
    "allauth + post_office": partial(Allauth, "post_office", True),
}


@contextmanager
def all_systems():
    with ExitStack() as stack:
        yield {name: stack.enter_context(make()) for name, make in SYSTEMS.items()}
