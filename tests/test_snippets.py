"""The one line for the shop's own web server, in real nginx, Caddy and Apache."""

import tempfile
from pathlib import Path

import pytest

from tests.support.http import Browser
from tests.support.shop import PASSWORD, free_port, is_listening, program, running, wait_for

ANN = "ann@example.com"


def nginx(folder, port):
    temporary = "".join(f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "site").write_text(
        f"""daemon off; master_process off; pid nginx.pid; error_log error.log; events {{}}
        http {{ {temporary} access_log access.log; server {{
            listen 127.0.0.1:{port};
            include {folder}/*.nginx;
            location ~ / {{ return 200 "The shop"; }}
        }} }}"""
    )
    return [program("nginx"), "-p", folder, "-c", "site", "-e", "stderr"]


def caddy(folder, port):
    (folder / "site").write_text(
        f"""{{
            admin off
        }}
        http://127.0.0.1:{port} {{
            bind 127.0.0.1
            log
            handle {{
                respond "The shop"
            }}
            import {folder}/*.caddy
        }}"""
    )
    return [program("caddy"), "run", "--adapter", "caddyfile", "--config", folder / "site"]


def apache(folder, port):
    modules = ["mpm_event", "authz_core", "alias", "dir", "proxy", "proxy_http", "lua"]
    (folder / "index.html").write_text("The shop")
    (folder / "site").write_text(
        "".join(f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n" for name in modules)
        + f"""User nobody\nGroup nogroup\nServerName localhost\nPidFile apache.pid\nListen 127.0.0.1:{port}
        ErrorLog error.log
        CustomLog access.log "%h %r %>s"
        <VirtualHost *:{port}>
            DocumentRoot {folder}
            IncludeOptional {folder}/*.apache
        </VirtualHost>"""
    )
    return [program("apache2"), "-d", folder, "-f", "site", "-D", "FOREGROUND"]


@pytest.fixture
def folder():
    """Outside pytest's own, since Apache gives up root."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.mark.parametrize("command", [nginx, caddy, apache])
def test_the_pages_are_served_beside_the_shop_and_no_link_is_logged(make_shop, server, folder, command):
    port, bind = free_port(), free_port()
    shop = make_shop(base_url=f"http://127.0.0.1:{port}/account", bind=f"127.0.0.1:{bind}")
    for file in shop.path.glob("deploy/pages.*"):
        (folder / file.name).write_text(file.read_text().replace("/etc/shopdoor", str(folder)))
        (folder / file.name).chmod(0o644)
    web, browser = shop.serve(bind), Browser(f"http://127.0.0.1:{port}")
    with (folder / "own.log").open("w") as log:
        options = {"env": {"HOME": str(folder)}, "stdout": log, "stderr": log, "start_new_session": True}
        with running(command(folder, port), **options):
            wait_for(lambda: is_listening(port))
            assert browser.get("/?the-shops-query").text == "The shop"
            assert browser.get("/account").status in (301, 302)
            assert browser.submit("/account/signup", email=ANN).status == 302
            shop.send()
            assert browser.submit(server.mails[0].link, password=PASSWORD).status == 302
            assert ANN in browser.get("/account/session").text
            web.terminate()
            web.wait()
            assert browser.get(server.mails[0].link).status in (502, 503)
    logs = "".join(file.read_text() for file in folder.glob("*.log"))
    assert "the-shops-query" in logs and server.mails[0].token not in logs


@pytest.mark.parametrize("command", [nginx, caddy, apache])
def test_the_line_does_no_harm_without_the_snippet(folder, command):
    port = free_port()
    with running(command(folder, port), env={"HOME": str(folder)}, start_new_session=True):
        wait_for(lambda: is_listening(port))
        assert Browser(f"http://127.0.0.1:{port}").get("/").text == "The shop"
