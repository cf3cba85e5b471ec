"""The generated proxy files, in real nginx and Caddy: Shopdoor never slows or breaks the shop."""

import json
import re
import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support.shop import free_port, is_listening, program, running, wait_for

ANN = "ann@example.com"


class Echo(BaseHTTPRequestHandler):
    """The shop: it says what headers it got, and accepts a WebSocket."""

    def parse_request(self):
        self.request_version, self.requestline, self.command = "HTTP/1.1", "", "GET"
        lines = (line.decode().partition(":") for line in iter(self.rfile.readline, b"\r\n"))
        self.headers = {name: value.strip() for name, _, value in lines}  # http.server takes only 100
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return True

    def do_GET(self):
        if self.headers.get("Upgrade") and self.headers["Connection"].lower() == "upgrade":
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
        else:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(self.headers).encode())


class Failing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(self.server.status)

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler, port):
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


def nginx(folder, site):
    site = site.replace("listen [::]:", "listen [::1]:").replace("/var/log/nginx/", "")
    site = re.sub(r"listen (?=\d)", "listen 127.0.0.1:", site)
    temporary = "".join(f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ {temporary}\n{site} }}"
    )
    return [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]


def caddy(folder, site):
    site = site.replace("\n{\n", "\n{\n\tadmin off\n").replace("\tlog {\n", "\tbind 127.0.0.1 [::1]\n\tlog {\n")
    (folder / "Caddyfile").write_text(site)
    return [program("caddy"), "run", "--adapter", "caddyfile", "--config", folder / "Caddyfile"]


@pytest.fixture(params=[("nginx.conf", nginx), ("Caddyfile", caddy)], ids=["nginx", "caddy"])
def proxy(request, make_shop, tmp_path):
    (name, command), port, bind, shop_port = request.param, free_port(), free_port(), free_port()
    shop = make_shop(base_url=f"http://localhost:{port}/account", closed_paths="/members")
    cookie = "shopdoor=" + shop.customer(ANN).client.get_cookie("shopdoor", "localhost").value
    shop.sql("UPDATE accounts SET external_id = '5@2021'")
    site = (shop.path / "deploy" / name).read_text()
    site = re.sub(r"127.0.0.1:(8000|3000)\b", lambda at: f"127.0.0.1:{bind if at[1] == '8000' else shop_port}", site)

    def get(path, headers=None, host="127.0.0.1", body=None):
        with closing(HTTPConnection(host, port, timeout=30)) as connection:
            connection.request("GET", path, body, {"Host": f"localhost:{port}", "Cookie": cookie} | (headers or {}))
            answer = connection.getresponse()
            answer.told = json.load(answer) if answer.status == 200 and path != "/account/" else {}
            return answer

    with serving(Echo, shop_port), running(command(tmp_path, site), env={"HOME": str(tmp_path)}):
        wait_for(lambda: is_listening(port))
        yield SimpleNamespace(get=get, shop=shop, bind=bind, cookie=cookie)


def test_what_the_shop_alone_would_serve_gets_through(proxy):
    proxy.shop.serve(proxy.bind)
    wait_for(lambda: proxy.get("/members/").status == 200)
    jar = f"a={'x' * 4500}; {proxy.cookie}; b={'x' * 4500}"
    for page in ("/", "/members/"):
        for answer in (
            proxy.get(page, {"Cookie": jar}),
            proxy.get(page, {f"X-{number}": "x" for number in range(110)}),
            proxy.get(f"{page}?q={'x' * 12000}"),
            proxy.get(page, host="::1"),
            proxy.get(page, body=bytes(2 * 10**6)),
        ):
            assert (answer.status, answer.told["Remote-Email"], answer.told["Remote-External-Id"]) == (
                200,
                ANN,
                "5@2021",
            )
        assert proxy.get(page, {"Cookie": jar}).told["Cookie"] == jar
        assert proxy.get(page, {"Connection": "Upgrade", "Upgrade": "websocket"}).status == 101
    assert proxy.get("/account/", {"Cookie": jar}).status == 200

    for closed in ("/members", "/Members/", "/MEMBERS/x", f"/members/?{'&' * 1900}", f"/members/?{'x' * 12000}"):
        turned_away = proxy.get(closed, {"Cookie": "x" * 9000})
        assert turned_away.status == 302 and "/account/login" in turned_away.headers["Location"], closed[:20]
    for climbing in ("/members/..", "/members/a%2F..%2F..%2Fx", "/members/%2e%2E/x"):
        assert proxy.get(climbing, {"Cookie": ""}).status in (302, 400)
    assert proxy.get("/a..b/?to=/../x", {"Cookie": ""}).status == 200
    assert proxy.get("/membership", {"Cookie": ""}).status == 200


def test_a_failing_or_silent_shopdoor_makes_guests_and_opens_nothing(proxy):
    def is_guest(answer):
        return answer.status == 200 and not any(value for name, value in answer.told.items() if "Remote" in name)

    forged = {"Remote-User": "forged", "Remote-External-Id": "forged"}
    with serving(Failing, proxy.bind) as failing:
        for failing.status in (500, 503):
            assert is_guest(proxy.get("/", forged))
            assert proxy.get("/members/", forged).status >= 500
    with socket.create_server(("127.0.0.1", proxy.bind)) as silent:
        silent.setblocking(False)
        assert is_guest(proxy.get("/", forged | {"Cookie": "cart=1"}))
        with pytest.raises(BlockingIOError):
            silent.accept()  # a guest cost no call
        assert is_guest(proxy.get("/", forged))
        assert proxy.get("/members/", forged).status >= 500


def test_shopdoor_sees_the_chain_of_proxies_and_the_shop_only_the_peer(proxy):
    with serving(Echo, proxy.bind):
        chain = {"X-Forwarded-For": "203.0.113.9", "Cookie": ""}
        assert proxy.get("/account/x", chain).told["X-Forwarded-For"] == "203.0.113.9, 127.0.0.1"
        assert proxy.get("/", chain).told["X-Forwarded-For"] == "127.0.0.1"
