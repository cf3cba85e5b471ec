"""Asking a system for pages: one at a time with a stopwatch, or many at once through wrk."""

import os
import re
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from shopdoor.accounts.admins import save_admin
from tests.support.shop import ADMIN, PASSWORD

WRK_SCRIPT = Path(__file__).with_name("load.lua")


class Answer(NamedTuple):
    status: int
    text: str
    seconds: float


class Client:
    """Bare sockets, so that the client adds as little as it can to a time."""

    def __init__(self, system, form=None, **headers):
        self.system, self.cookies, self.headers = system, {}, {"Connection": "close"} | headers
        self.read_token(form or system.forgot)

    def read_token(self, form):
        page = self.get(form, keep_cookies=True).text
        name, token = re.search(r'name="(csrf\w+)"[^>]*value="([^"]+)"', page).groups()
        self.csrf = {name: token}

    def _request(self, path, fields):
        body = "" if fields is None else urlencode(self.csrf | fields)
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: 127.0.0.1:{self.system.port}\r\nCookie: {cookies}"
        head += "".join(f"\r\n{name.replace('_', '-')}: {value}" for name, value in self.headers.items())
        form = f"\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(body)}" if body else ""
        return f"{head}{form}\r\n\r\n{body}"

    def get(self, path, fields=None, keep_cookies=False):
        request = self._request(path, fields).encode()
        with socket.create_connection(("127.0.0.1", self.system.port)) as connection:
            began = time.perf_counter()
            connection.sendall(request)
            received = b"".join(iter(lambda: connection.recv(65536), b""))
            seconds = time.perf_counter() - began
        text = received.decode()
        if keep_cookies:
            self.cookies |= re.findall(r"Set-Cookie: *([\w-]+)=([^;]*)", text)
        return Answer(int(text[9:12]), text, seconds)

    def post(self, path, email, keep_cookies=False):
        return self.get(path, self._form(path, email), keep_cookies)

    def _form(self, path, email):
        """Each system ignores the others' names for the password."""
        passwords = ["password", "password1", "password_confirm"] if self.system.asks_for_password(path) else []
        code = {"page": "signup", "code": "12345678"} if path == "/check-mail" else {}
        return {"email": email} | code | dict.fromkeys(passwords, PASSWORD)

    def start_load(self, path, email=None, *, status, seconds, clients=8, first=0, most=10**9):
        """Return a function that waits, and gives requests a second and how many had another status.

        NUMBER in the address counts up from `first`, and starts over after `most`.
        """
        request = self._request(path, self._form(path, email) if email else None)
        variables = {"REQUEST": request, "FIRST": str(first), "MOST": str(most), "STATUS": str(status)}
        options = ["-t1", f"-c{clients}", f"-d{seconds}s", "--timeout", "30s", "-s", WRK_SCRIPT]
        command = ["wrk", *options, f"http://127.0.0.1:{self.system.port}"]
        wrk = subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
        return lambda: [float(word) for word in wrk.communicate()[0].rpartition("RESULT")[2].split()]

    def rate(self, *args, **options):
        per_second, wrong = self.start_load(*args, **options)()
        assert not wrong, f"{wrong} answers to {args[0]} had the wrong status"
        return per_second


def signed_in(system, email="c0@example.com", form="/login"):
    client = Client(system, form)
    assert client.post(form, email, keep_cookies=True).status == 302
    return client


def admin_client(system):
    save_admin(system.shop.home, ADMIN, PASSWORD)
    client = signed_in(system, ADMIN, "/admin/login")
    client.read_token("/admin/")
    return client


def queue_resets(system, count, first=0):
    client = Client(system)
    for number in range(first, first + count):
        assert client.post(system.forgot, f"c{number}@example.com").status < 400


def mebibytes(pid, field="VmRSS"):
    """0 once the process is ending."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def web_memory(system):
    """MiB of the master and its workers together. PSS counts a page that they share once."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in [system.web.pid, *system.workers])
    return sum(int(re.search(r"Pss:\s*(\d+)", rollup)[1]) for rollup in rollups) / 1024


def time_to_exit(start):
    """Seconds and peak MiB of the process that `start()` returns, which must succeed."""
    began, process, peak = time.perf_counter(), start(), 0
    while os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
        peak = max(peak, mebibytes(process.pid, "VmHWM"))
        time.sleep(0.005)
    assert process.wait() == 0, process.args
    return time.perf_counter() - began, peak
