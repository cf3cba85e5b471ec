"""What a visitor meets: the web service, the proxy and its certificate, the closed paths, and the shop's bridge."""

import http.client
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from shopdoor.clock import DAY, SECOND
from shopdoor.home import DEPLOY, Home, last_heartbeat
from shopdoor.install import deploy
from shopdoor.install.bridges import connected_shops
from shopdoor.install.deploy import EXAMPLE, closed_paths, sample_pages
from shopdoor.install.doctor import Finding, note, ok, problem
from shopdoor.monitoring.alerts import has_outage
from shopdoor.monitoring.wording import Times

_TIMEOUT = 10  # seconds
_START_IT = "Run: sudo systemctl restart shopdoor. If that does not help, see journalctl -u shopdoor."


class Reply(NamedTuple):
    status: int
    location: str
    body: bytes
    certificate_expires: int | None

    @property
    def is_health(self) -> bool:
        return (self.status, self.body) in [(200, b"ok\n"), (503, b"failing\n")]


class NoReply(Exception):
    """Its message says why, and what to do."""


def _get(origin: str, path: str) -> Reply:
    """As a guest, following no redirect."""
    url = urlsplit(origin)
    connection = http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT)
    if url.scheme == "https":
        connection = http.client.HTTPSConnection(url.netloc, timeout=_TIMEOUT, context=ssl.create_default_context())
    try:
        with closing(connection):
            connection.request("GET", quote(path, safe="/%"), headers={"User-Agent": "shopdoor-doctor"})
            expires = None
            if isinstance(connection.sock, ssl.SSLSocket) and (certificate := connection.sock.getpeercert()):
                expires = ssl.cert_time_to_seconds(str(certificate["notAfter"])) * SECOND
            with connection.getresponse() as response:
                return Reply(response.status, response.getheader("Location", ""), response.read(100), expires)
    except ssl.SSLCertVerificationError as error:
        why = error.verify_message.rstrip(".")
        raise NoReply(f"browsers will refuse its certificate ({why}). Get the proxy a new one for this name.") from None
    except ssl.SSLError:
        raise NoReply("it has no working HTTPS. See the proxy's log for trouble with its certificate.") from None
    except (socket.gaierror, UnicodeError):
        raise NoReply("its name cannot be found. Point the name at this machine in your domain's DNS.") from None
    except (OSError, http.client.HTTPException):
        raise NoReply("nothing answers. Check that the proxy runs, and that no firewall blocks its port.") from None


def _health(home: Home, origin: str) -> Reply | NoReply:
    try:
        return _get(origin, f"{home.settings.prefix}/health")
    except NoReply as error:
        return error


def site(home: Home) -> Iterator[Finding]:
    bind, base_url = deploy.service_address(home.path), home.settings.base_url
    inside, outside = _health(home, f"http://{bind}"), _health(home, home.settings.origin)
    working = [reply for reply in (inside, outside) if isinstance(reply, Reply) and reply.is_health]
    if inside in working:
        yield ok(f"The web service answers on {bind}")
    elif working:  # mounted in a Flask shop, or started in another way
        yield note(f"The web service is not on {bind}, where {DEPLOY}/{deploy.UNIT} puts it.")
    elif isinstance(inside, Reply):
        yield problem(f"What answers on {bind} is not Shopdoor at this BASE_URL. Is the port taken? {_START_IT}")
    else:
        yield problem(f"The web service does not answer on {bind}. {_START_IT}")
    if any(reply.status == 503 for reply in working) and not _has_outage(home):
        yield problem(f"The web service is failing, though this home is not. It may hold older files. {_START_IT}")

    if isinstance(outside, NoReply):
        yield problem(f"{base_url} cannot be opened: {outside}")
    elif outside.status in (502, 503, 504) and not outside.is_health:
        yield problem(f"The proxy at {base_url} gets no answer from the web service. It must pass to {bind}.")
    elif not outside.is_health:
        yield problem(
            f"{base_url}/health gives a {outside.status} that is not from Shopdoor. Check BASE_URL, "
            f"install the proxy file from {home.path / DEPLOY}, and reload the proxy."
        )
    else:
        yield ok(f"{base_url} answers" + (", with a good certificate" if outside.certificate_expires else ""))
        if outside.certificate_expires and outside.certificate_expires < home.db.clock() + 7 * DAY:
            yield note("The certificate ends within a week. Check that the proxy or certbot renews it.")
    if isinstance(outside, Reply):
        yield from _closed_pages(home)


def _has_outage(home: Home) -> bool:
    with home.db.read() as tx:
        return has_outage(tx, home.settings)


def _closed_pages(home: Home) -> Iterator[Finding]:
    lists = [
        {page or rule: page for rule in closed_paths(name, text) for page in sample_pages(rule)}
        for name in deploy.PROXY_FILES
        if (text := deploy.read(home.path, name))
    ]
    # An owner edits the file of the proxy in use. The other keeps its example.
    edited = [pages for pages in lists if {f"{name.rstrip('/')}/" for name in pages} != {EXAMPLE}]
    for name, page in {name: page for pages in edited or lists for name, page in pages.items()}.items():
        if page is None:
            yield note(f"Could not check the closed paths {name}. Open one in a private window.")
        elif edited or page == EXAMPLE:
            yield _closed_page(home, page, is_example=not edited)


def _closed_page(home: Home, page: str, is_example: bool) -> Finding:
    settings = home.settings
    try:
        reply = _get(settings.origin, page)
    except NoReply as error:
        return note(f"Could not check that {page} is closed: {error}")
    to_sign_in = urljoin(settings.origin, reply.location).partition("?")[0].lower()
    if reply.status in (401, 403) or to_sign_in == f"{settings.origin}{settings.prefix}/login".lower():
        return ok(f"{page} turns a guest away")
    if reply.status >= 500:
        return note(f"Could not check that {page} is closed: it answers {reply.status}.")
    if is_example and reply.status == 404:
        return note(f"No closed path was checked. List yours in the proxy file in {home.path / DEPLOY}.")
    return problem(
        f"{page} is open to guests (it answers {reply.status}). Install the proxy file from {home.path / DEPLOY} "
        "and reload the proxy. If the page is meant to be open, take it out of that file."
    )


def bridge(home: Home) -> Iterator[Finding]:
    now = home.db.clock()
    asked = last_heartbeat(home.path, "shop_asked", now)
    if asked and asked > now - DAY:
        yield ok(f"The shop last asked for changes at {Times(now, home.settings.zone)(asked)}")
    elif shops := connected_shops(home.path):
        since = f"has not asked since {Times(now, home.settings.zone)(asked)}" if asked else "has never asked"
        yield problem(
            f"The shop's bridge {since}. Sign in to the shop once. If this stays, restart Shopdoor and repeat "
            f"the steps of `shopdoor connect {shops[0]}`."
        )
    elif home.settings.shop_key:
        yield note("SHOP_KEY is set, but no shop has read /changes with it in the last day.")
