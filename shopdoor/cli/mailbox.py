"""The demo's mail server and its page. It keeps mail in memory and relays nowhere."""

import asyncio
import email
import email.policy
import socket
import threading
from collections import deque
from typing import Any

from aiosmtpd.smtp import SMTP, Envelope, Session
from flask import Flask, redirect, render_template, request
from werkzeug import Response

from shopdoor.assets import ASSETS
from shopdoor.clock import local
from shopdoor.home import Home


class Mailbox:
    def __init__(self, home: Home, wait: int) -> None:
        self._home, self._wait = home, wait
        self._mails: deque[dict[str, Any]] = deque(maxlen=100)
        self._received = 0
        self._lose_next = False

    def receive_on(self, listener: socket.socket) -> None:
        async def serve() -> None:
            loop = asyncio.get_running_loop()
            server = await loop.create_server(lambda: SMTP(self, hostname="localhost"), sock=listener)
            await server.serve_forever()

        threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()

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
            values = {"shop": self._home.settings.shop, "lose_next": self._lose_next, "wait": self._wait}
            return render_template("demo/mailbox.html", mails=list(self._mails), **values)

        return app
