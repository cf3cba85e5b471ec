import asyncio
import email
import email.policy
import re
import socket
import threading
import time
from collections import deque
from dataclasses import dataclass
from functools import cached_property

from aiosmtpd.smtp import SMTP, AuthResult


@dataclass
class Received:
    to: str
    raw: bytes
    at: float

    @cached_property
    def message(self):
        return email.message_from_bytes(self.raw, policy=email.policy.default)

    @property
    def text(self):
        return self.message.get_body(["plain"]).get_content().replace("\r\n", "\n")

    @property
    def link(self):
        return re.search(r"^http\S+/link\?t=\w+$", self.text, re.M)[0]

    @property
    def token(self):
        return self.link.partition("t=")[2]

    @property
    def code(self):
        return re.search(r"^\d{8}$", self.text, re.M)[0]

    @property
    def id(self):
        return self.message["Message-ID"]


class MailServer:
    """aiosmtpd. Each entry of `script` decides the fate of one message, and then `fate(recipient)` does.

    "drop" keeps the message and hangs up, "lose" hangs up without keeping it, "hang" keeps it and answers only
    after release(), a number keeps it and answers that many seconds later, and any other text is the refusal.
    `refuse(phase, recipient, carried)` may refuse any MAIL, RCPT or END; `carried` counts the connection's mails.
    """

    def __init__(self, *, tls=None, starttls=None, login=None, mechanism=None, most_connections=None, pipelining=True):
        self.mails, self.script, self.refusals = [], deque(), {}
        self.fate = lambda recipient: 0
        self.refuse = lambda phase, recipient, carried: None
        self.pipelining = pipelining
        self.connections = self.open_connections = self.logins = 0
        self._released = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=200)
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply of several lines takes 40 ms
        self.port = self._listener.getsockname()[1]
        owner = self

        def authenticate(server, session, envelope, used, data):
            self.logins += 1
            return AuthResult(success=(data.login.decode(), data.password.decode()) == login, handled=False)

        class Counted(SMTP):
            carried = 0

            def connection_made(self, transport):
                if self.transport is None:
                    owner.connections += 1
                    owner.open_connections += 1
                    if most_connections and owner.open_connections > most_connections:
                        transport.write(b"421 4.7.0 Too many connections\r\n")
                        transport.close()
                super().connection_made(transport)

            def connection_lost(self, error):
                owner.open_connections -= 1
                super().connection_lost(error)

        def protocol():
            return Counted(
                self,
                hostname="localhost",
                tls_context=starttls,
                authenticator=authenticate,
                auth_require_tls=False,
                auth_exclude_mechanism={"PLAIN", "LOGIN"} - {mechanism} if mechanism else None,
            )

        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            self._loop.set_exception_handler(lambda *_: None)
            server = await self._loop.create_server(protocol, sock=self._listener, ssl=tls, backlog=200)
            started.set()
            await self._stop.wait()
            server.close()

        started = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
        self._thread.start()
        started.wait()

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        session.host_name = hostname
        return [*responses[:-1], *["250-PIPELINING"] * self.pipelining, responses[-1]]

    async def handle_MAIL(self, server, session, envelope, address, options):
        if refusal := self.refusals.get(address) or self.refuse("MAIL", None, server.carried):
            return refusal
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if refusal := self.refusals.get(address) or self.refuse("RCPT", address, server.carried):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if refusal := self.refuse("END", envelope.rcpt_tos[0], server.carried):
            return refusal
        fate = self.script.popleft() if self.script else self.fate(envelope.rcpt_tos[0])
        if isinstance(fate, str) and fate[0].isdigit():
            return fate
        if fate != "lose":
            self.mails.append(Received(envelope.rcpt_tos[0], envelope.original_content, time.time()))
        server.carried += 1
        queue_id = f"Q{len(self.mails):05}"
        if fate in ("drop", "lose"):
            server.transport.abort()
        elif fate == "hang":
            while not self._released.is_set():
                await asyncio.sleep(0.01)
        elif fate:
            await asyncio.sleep(fate)
        return f"250 2.0.0 Ok: queued as {queue_id}"

    def release(self):
        self._released.set()

    def to(self, address):
        return [mail for mail in self.mails if mail.to.lower() == address.lower()]

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()
