import os
import ssl
from contextlib import ExitStack, closing

import pytest
import trustme

from shopdoor.transports import deadline_socket
from tests.support.mail_server import MailServer
from tests.support.shop import Shop


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def server(cleanup):
    return cleanup(MailServer())


@pytest.fixture
def make_shop(tmp_path, server, cleanup):
    def make(name="home", server=server, **settings):
        return cleanup(Shop(tmp_path / name, server, **settings))

    return make


@pytest.fixture
def shop(make_shop):
    return make_shop()


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """A certificate authority that this process and its children trust."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    deadline_socket._verifying_context.cache_clear()
    yield authority
    deadline_socket._verifying_context.cache_clear()


@pytest.fixture
def certified(authority):
    def context(name="127.0.0.1", issuer=authority):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        issuer.issue_cert(name).configure_cert(tls)
        return tls

    return context


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
