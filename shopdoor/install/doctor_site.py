"""What a visitor meets: the web service, the proxy and its certificate, the closed paths, and the shop's bridge."""

import http.client
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from shopdoor.clock import DAY, SECOND, Times
from shopdoor.home import Home, last_heartbeat
from shopdoor.install.doctor import Finding, note, ok, problem
from shopdoor.monitoring.alerts import has_outage
from shopdoor.settings import Settings

_TIMEOUT = 10  # seconds
_START_IT = "Run: sudo systemctl restart shopdoor. If that does not help, see journalctl -u shopdoor."


class Reply(NamedTuple):
    status: int = 0  # none came
    location: str = ""
    body: bytes = b""
    certificate_expires: int | None = None
    fault: str = ""  # why none came, and what to do

    @property
    def is_health(self) -> bool:
        return (self.status, self.body) in [(200, b"ok\n"), (503, b"failing\n")]


def _get(origin: str, path: str) -> Reply:
    """As a guest, following no redirect."""
    url = urlsplit(origin)
    connection = http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT)
    if url.scheme == "https":
        connection = http.client.HTTPSConnection(url.netloc, timeout=_TIMEOUT, context=ssl.create_default_context())
    try:
        with closing(connection):
            connection.request("GET", path, headers={"User-Agent": "shopdoor-doctor"})
            expires = None
            if isinstance(connection.sock, ssl.SSLSocket) and (certificate := connection.sock.getpeercert()):
                expires = ssl.cert_time_to_seconds(str(certificate["notAfter"])) * SECOND
            with connection.getresponse() as response:
                return Reply(response.status, response.getheader("Location", ""), response.read(100), expires)
    except ssl.SSLCertVerificationError as error:
        why = error.verify_message.rstrip(".")
        return Reply(fault=f"browsers will refuse its certificate ({why}). Get the proxy a new one for this name.")
    except ssl.SSLError:
        return Reply(fault="it has no working HTTPS. See the proxy's log for trouble with its certificate.")
    except (socket.gaierror, UnicodeError):
        return Reply(fault="its name cannot be found. Point the name at this machine in your domain's DNS.")
    except (OSError, http.client.HTTPException):
        return Reply(fault="nothing answers. Check that the proxy runs, and that no firewall blocks its port.")


def health(settings: Settings, origin: str) -> Reply:
    return _get(origin, f"{settings.prefix}/health")


def site(home: Home) -> Iterator[Finding]:
    bind, base_url = home.settings.bind, home.settings.base_url
    inside, outside = health(home.settings, f"http://{bind}"), health(home.settings, home.settings.origin)
    working = [reply for reply in (inside, outside) if reply.is_health]
    if inside.is_health:
        yield ok(f"The web service answers on {bind}")
    elif working:  # mounted in a Flask shop, or started in another way
        yield note(f"The web service is not on {bind}, where the setting BIND says.")
    elif inside.status:
        yield problem(f"What answers on {bind} is not Shopdoor at this BASE_URL. Is the port taken? {_START_IT}")
    else:
        yield problem(f"The web service does not answer on {bind}. {_START_IT}")
    with home.db.read() as tx:
        outage = has_outage(tx, home)
    if any(reply.status == 503 for reply in working) and not outage:
        yield problem(f"The web service is failing, though this home is not. It may hold older files. {_START_IT}")

    if outside.fault:
        yield problem(f"{base_url} cannot be opened: {outside.fault}")
    elif outside.status in (502, 503, 504) and not outside.is_health:
        yield problem(f"The proxy at {base_url} gets no answer from the web service. It must pass to {bind}.")
    elif not outside.is_health:
        yield problem(
            f"{base_url}/health gives a {outside.status} that is not from Shopdoor. Check BASE_URL, "
            "add the line from docs/go-live.md to your web server, and reload it."
        )
    else:
        yield ok(f"{base_url} answers" + (", with a good certificate" if outside.certificate_expires else ""))
        if outside.certificate_expires and outside.certificate_expires < home.db.clock() + 7 * DAY:
            yield note("The certificate ends within a week. Check that the proxy or certbot renews it.")
    if outside.status:
        yield from (_closed_page(home, path) for path in home.settings.closed)


def _closed_page(home: Home, page: str) -> Finding:
    settings = home.settings
    reply = _get(settings.origin, page)
    to_sign_in = urljoin(settings.origin, reply.location).partition("?")[0].lower()
    if reply.status in (401, 403) or to_sign_in == f"{settings.origin}{settings.prefix}/login".lower():
        return ok(f"{page} turns a guest away")
    if reply.fault or reply.status >= 500:
        return note(f"Could not check that {page} is closed: {reply.fault or f'it answers {reply.status}.'}")
    return problem(
        f"{page} is open to guests (it answers {reply.status}). Install the proxy file, and reload the proxy."
    )


def bridge(home: Home) -> Iterator[Finding]:
    now = home.db.clock()
    asked = last_heartbeat(home.path, "shop_asked")
    if asked and asked > now - DAY:
        yield ok(f"The shop last asked for changes at {Times(now, home.settings.zone)(asked)}")
    elif home.settings.bridge:
        since = f"has not asked since {Times(now, home.settings.zone)(asked)}" if asked else "has never asked"
        yield problem(
            f"The shop's bridge {since}. Sign in to the shop once. If this stays, run: "
            f"sudo shopdoor connect {home.settings.bridge}"
        )
    elif home.settings.shop_key:
        yield note("SHOP_KEY is set, but no shop has read /changes with it in the last day.")
