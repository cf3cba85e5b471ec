import html
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import pytest

from shopdoor.accounts import admins, requests
from shopdoor.clock import system_clock
from shopdoor.errors import log
from shopdoor.home import open_home
from shopdoor.install.setup import create_home
from shopdoor.monitoring import alerts, reports
from shopdoor.outbox.intents import Request
from shopdoor.sending.run import Run
from shopdoor.web import create_app

log.propagate = False  # as the app sets it; caplog looks for such loggers only before each test
ROOT = Path(__file__).resolve().parents[2]
PASSWORD = "plum orbit lantern 47"
OTHER_PASSWORD = "gravel-violin-harbour-9"
ADMIN = "admin@example.com"
BASICS = {
    "base_url": "https://shop.example.com",
    "shop_name": "Corner Shop",
    "mail_from": "shop@example.com",
    "smtp_host": "127.0.0.1",
    "time_zone": "UTC",
}


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name):
    """The path of a system program, or a skip that says which is missing."""
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin") or pytest.skip(f"{name} is not installed")


def text_of(response):
    page = response if isinstance(response, str) else response.text
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page.partition("<body")[2])).split())


def form_of(page, /, prefix="", holding="", **fields):
    """What a browser would send from the first form that holds this text, as arguments for Visitor.open()."""
    forms = re.findall(r'<form method="post" action="(.*?)"(.*?)</form>', page.text, re.S)
    action, form = next(each for each in forms if holding in each[1])
    hidden = {name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="(.*?)"', form)}
    return {"path": action.removeprefix(prefix), "method": "POST", "data": hidden | fields}


def click(visitor, page, words):
    address = html.unescape(re.search(f'href="([^"]+)">{words}', page.text)[1])
    return visitor.open(address.removeprefix(visitor.settings.prefix))


def environment(**settings):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("SHOPDOOR_")}
    return clean | {"PYTHONPATH": str(ROOT)} | {f"SHOPDOOR_{k.upper()}": str(v) for k, v in settings.items()}


def cli(*args, stdin="", **settings):
    command = [sys.executable, "-m", "shopdoor", *map(str, args)]
    return subprocess.run(
        command, input=stdin, env=environment(**settings), capture_output=True, text=True, timeout=120
    )


@contextmanager
def running(command, **options):
    process = subprocess.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def sign_up(shop, count, domain="example.com"):
    addresses = [f"c{number}@{domain}" for number in range(count)]
    for address in addresses:
        shop.ask(address)
    return addresses


class Visitor:
    """A browser without JavaScript, on Flask's test client."""

    def __init__(self, shop, address="203.0.113.9"):
        self.settings = shop.home.settings
        self.client = shop.app.test_client()
        self.client.environ_base["REMOTE_ADDR"] = address

    def open(self, path, **options):
        path = path.removeprefix(self.settings.base_url)
        return self.client.open(self.settings.prefix + path, base_url=self.settings.origin, **options)

    def csrf(self, path="/check"):
        page = self.open("/admin/login" if path.startswith("/admin") else "/signup")
        return re.search(r'name="csrf_token" value="([^"]+)"', page.text)[1]

    def post(self, path, headers=None, **fields):
        return self.open(path, method="POST", data={"csrf_token": self.csrf(path), **fields}, headers=headers)

    def follow(self, response):
        assert response.status_code == 302, text_of(response)
        return self.open(response.location.removeprefix(self.settings.prefix))

    def sign_in(self, email, password=PASSWORD, **fields):
        return self.post("/login", email=email, password=password, **fields)

    def use(self, mail, password=PASSWORD):
        return self.post("/link", t=mail.token, password=password)

    def enter(self, code, **fields):
        """Type a code on "Check your mail"."""
        return self.open(**form_of(self.open("/check-mail"), self.settings.prefix, code=code, **fields))

    @property
    def email(self):
        """Who the shop would be told is signed in."""
        return self.open("/session").json.get("email")


class Shop:
    """A real home. Its clock is the system's plus an offset, so child processes agree until it is moved."""

    def __init__(self, path, server=None, **settings):
        self.path, self.server, self.offset = Path(path), server, 0
        self._processes, self.home = [], None
        texts = BASICS | {"smtp_port": server.port if server else free_port()} | settings
        create_home(self.path, {name: str(value) for name, value in texts.items()})
        self._overrides = {}
        self.configure()

    def configure(self, **settings):
        """Open the home again, with these settings in place of the file's."""
        self._overrides |= settings
        if self.home:
            self.home.close()
        self.home = open_home(self.path, clock=self.now, environ=environment(**self._overrides))
        self.__dict__.pop("app", None)

    @cached_property
    def app(self):
        return create_app(self.home)

    def now(self):
        return system_clock() + self.offset

    def skip(self, seconds):
        self.offset += int(seconds * 1000)

    def visitor(self, address="203.0.113.9"):
        return Visitor(self, address)

    def admin(self):
        admins.save_admin(self.home, ADMIN, PASSWORD)
        visitor = self.visitor()
        assert visitor.post("/admin/login", email=ADMIN, password=PASSWORD).status_code == 302
        return visitor

    def ask(self, email, signup=True):
        with self.home.db.write() as tx:
            requests.request_link(tx, self.home, email, f"client {email} {self.now()}", Request(), signup=signup)

    def customer(self, email):
        """Sign up and confirm; return the signed-in visitor."""
        visitor = self.visitor()
        self.ask(email)
        self.send()
        assert visitor.use(self.server.to(email)[-1]).status_code == 302
        return visitor

    def send(self, stay=0):
        Run(self.home, stay).run()

    def cli(self, *args, stdin="", **settings):
        return cli(*args, "--home", self.path, stdin=stdin, **self._overrides | settings)

    def start(self, *args, output=subprocess.PIPE, **settings):
        process = subprocess.Popen(
            [sys.executable, *map(str, args)],
            env=environment(home=self.path, **self._overrides | settings),
            cwd=ROOT,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._processes.append(process)
        return process

    def start_sender(self, *args, **settings):
        return self.start("sender.py", *args, **settings)

    def serve(self, port, *args, **options):
        process = self.start("-m", "shopdoor", "serve", "--bind", f"127.0.0.1:{port}", *args, **options)
        wait_for(lambda: is_listening(port))
        return process

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.home.db.path, timeout=20, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()

    def column(self, statement, *values):
        return [row[0] for row in self.sql(statement, *values)]

    @property
    def outcomes(self):
        return self.column("SELECT outcome FROM attempts ORDER BY id")

    @property
    def resolutions(self):
        return self.column("SELECT kind FROM resolutions ORDER BY attempt_id, at")

    @property
    def events(self):
        return self.column("SELECT event FROM audit ORDER BY id")

    @property
    def counts(self):
        with self.home.db.read() as tx:
            return reports.totals(tx, self.home)

    @property
    def alerts(self):
        return list(self.remedies)

    @property
    def remedies(self):
        with self.home.db.read() as tx:
            return {alert.name: alert.remedy for alert in alerts.alerts(tx, self.home)}

    def explanation(self, email):
        """The words of the customer's page in the admin."""
        admin = self.admin()
        return text_of(admin.follow(admin.post("/admin/customers", email=email)))

    def files_holding(self, *needles):
        """A byte search of the home, by another process: closing the database here would drop SQLite's locks."""
        search = ["grep", "-rlaiFf-", self.path]
        return subprocess.run(search, input="\n".join(needles), capture_output=True, text=True).stdout.split()

    def close(self):
        for process in self._processes:
            process.terminate() if "serve" in process.args else process.kill()
            process.wait()
        self.home.close()


class StillShop(Shop):
    """Its clock stands at 14:02 until it is moved."""

    def now(self):
        return int(datetime(2030, 3, 5, 14, 2, tzinfo=UTC).timestamp() * 1000) + self.offset
