"""The demo: the pages, the sender and an SMTP server that relays nowhere, all on loopback, in a home of their own."""

import email
import email.policy
import logging
import secrets
import signal
import socket
import threading
from collections import deque
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session
from flask import Flask, redirect, render_template, request
from werkzeug import Response
from werkzeug.serving import make_server

from shopdoor import ASSETS
from shopdoor.accounts.admins import save_admin
from shopdoor.clock import local
from shopdoor.home import SETTINGS, Home, open_home
from shopdoor.install.setup import create_home
from shopdoor.languages import shipped
from shopdoor.sending.run import Run
from shopdoor.settings import PREFIX, load_settings
from shopdoor.web import create_app

ADMIN = "admin@example.com"
WAIT = 30
MARKER = "made-by-demo"


class Mailbox:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._mails: deque[dict[str, Any]] = deque(maxlen=100)
        self._received = 0
        self._lose_next = False

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        message: Any = email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default)
        lost, self._lose_next = self._lose_next, False
        self._received += 1
        self._mails.appendleft(
            {
                "at": local(self._home.db.clock(), None),
                "to": message["To"],
                "subject": message["Subject"],
                "id": message["Message-ID"],
                "paragraphs": message.get_body(["plain"]).get_content().strip().split("\r\n\r\n"),
                "lost": lost,
                "copy": any(mail["id"] == message["Message-ID"] for mail in self._mails),
            }
        )
        if lost and server.transport:
            server.transport.close()
        return f"250 Ok: queued as DEMO{self._received}"

    def page(self) -> Flask:
        app = Flask("shopdoor.mailbox", template_folder=ASSETS / "templates", static_folder=ASSETS / "static")

        @app.route("/", methods=["GET", "POST"])
        def mailbox() -> str | Response:
            if request.method == "POST":
                self._lose_next = request.form.get("lose") != "0"
                return redirect("/")
            values = {"shop": self._home.settings.shop, "lose_next": self._lose_next, "wait": WAIT}
            return render_template("demo/mailbox.html", mails=list(self._mails), **values)

        return app


def _listen(preferred_port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", preferred_port))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def run_demo(keep_in: Path | None) -> None:
    """The home is new or an earlier demo's, and the environment is ignored, so the mailbox never serves a real shop."""
    with ExitStack() as stack:
        path = keep_in or Path(stack.enter_context(TemporaryDirectory(prefix="shopdoor-demo-")))
        listeners = [stack.enter_context(_listen(port)) for port in (8000, 8025, 0)]
        web_port, mailbox_port, smtp_port = (listener.getsockname()[1] for listener in listeners)
        url = f"http://127.0.0.1:{web_port}"
        wiring = {"base_url": url, "transport": "smtp", "smtp_host": "127.0.0.1", "smtp_port": str(smtp_port)}
        settings = {
            "shop_name": "Demo Shop",
            "mail_from": "shop@example.com",
            "languages": ",".join(shipped()),
            "unknown_wait": str(WAIT),
            "resend_cooldown": "10",
            "client_limit": "1000",
        }
        if not (path / MARKER).exists() or load_settings(path / SETTINGS, {}).https:  # then it is a demo no longer
            create_home(path, settings | wiring)
            (path / MARKER).touch(0o600)
        this_run = {PREFIX + name.upper(): value for name, value in wiring.items()}
        home = stack.enter_context(closing(open_home(path, environ=this_run)))
        password = "-".join(secrets.token_hex(3) for _ in range(3))
        save_admin(home, ADMIN, password)

        mailbox = Mailbox(home)
        listeners[2].close()  # it only found a free port
        Controller(mailbox, "127.0.0.1", smtp_port, server_hostname="localhost").start()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)  # its request lines would show links
        for app, listener in zip((create_app(home), mailbox.page()), listeners, strict=False):
            server = make_server("127.0.0.1", 0, app, threaded=True, fd=listener.fileno())
            threading.Thread(target=server.serve_forever, daemon=True).start()
        run = Run(home, stay=10**9)
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, lambda *_: run.stop())
        click.echo(
            "Shopdoor's demo is running. No mail leaves this machine. Ctrl-C stops it.\n\n"
            f"  Sign up   {url}/signup\n"
            f"  Mailbox   http://127.0.0.1:{mailbox_port}/\n"
            f"  Admin     {url}/admin/\n"
            f"            address {ADMIN}, password {password}\n\n"
            'To see the point: press "Lose the next acknowledgement" in the mailbox, sign up,\n'
            f"and open {url}/admin/unknown\n"
            "Reload that after you type the mail's code or open its link, or after 30 seconds.\n"
        )
        while not run.stopped:  # a run ends when its lease lapses, as when a laptop sleeps
            run = Run(home, stay=10**9)
            run.run()
