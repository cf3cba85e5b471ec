"""The way to the mail server, a test mail, and the DNS records by which mailboxes trust the shop's mail."""

import re
import secrets
import time
from collections.abc import Generator, Iterator
from contextlib import closing

import dns.exception
import dns.resolver

from shopdoor.errors import Problem
from shopdoor.home import Home
from shopdoor.install.doctor import Finding, note, ok, problem
from shopdoor.monitoring import notify
from shopdoor.outbox.refusals import load_controls
from shopdoor.sending.compose import Composer
from shopdoor.transports import transport_for
from shopdoor.transports.contract import BOUNCES, DeliveryReport, Question, Reason, Transport, Unavailable

_REPORT_WAIT, _DNS_TIMEOUT = 15, 3  # seconds


def monitors(home: Home) -> Iterator[Finding]:
    settings = home.settings
    test = f"{settings.shop_name}: This is a test from `shopdoor doctor`."
    for name, url, text in [("HEARTBEAT_URL", settings.heartbeat_url, None), ("NOTIFY_URL", settings.notify_url, test)]:
        try:
            if url:
                notify.call(url, text)
                yield ok(f"{name} takes a call")
        except Problem as failure:
            yield problem(f"{name} does not work: {failure}. Copy it again from your monitor.")
    if not (settings.heartbeat_url or settings.notify_url):
        yield note("To hear of an outage, set HEARTBEAT_URL or NOTIFY_URL, or have a monitor watch /health.")


def transport(home: Home, send_to: str | None) -> Iterator[Finding]:
    used = transport_for(home.settings)
    used.timeout = 10
    with home.db.read() as tx:
        controls = load_controls(tx, home.settings.mail_from)
    try:
        with closing(used.connect()) as session:
            if refused := controls.check(session):
                raise Unavailable(refused)
        yield ok("The mail server answers, and takes mail from the shop")
        sent = (yield from _send_test_mail(home, used, send_to)) if send_to else None
        if home.settings.postfix_log and used.lookup_batch:
            list(used.look_up([]))
            yield ok("The Postfix log can be read")
            if sent:
                yield _judge(_wait_for_report(used, sent))
    except Unavailable as error:
        yield problem(f"Mail: {error.reason.what}. {error.reason.remedy}")


def _send_test_mail(home: Home, used: Transport, recipient: str) -> Generator[Finding, None, Question]:
    began = home.db.clock()
    # The token is too short to be any link's.
    mail = Composer(home).compose("doctor", secrets.token_hex(16), began, recipient, token="test")
    with closing(used.connect()) as session:
        result = session.submit(mail, 0, lambda: True)
    if result.outcome != "accepted":
        yield note("A test mail was tried" + (", and may have left" if result.outcome == "unknown" else ""))
        raise Unavailable(result.reason or Reason.ERROR)
    yield ok("The mail server took the test mail. Now look in the inbox, and in spam, and try its link")
    return Question(0, mail.key, began, home.db.clock(), result.correlation)


def _wait_for_report(used: Transport, sent: Question) -> DeliveryReport | None:
    give_up = time.monotonic() + _REPORT_WAIT
    while not (report := next(used.delivery_reports([sent]), None)) and time.monotonic() < give_up:
        time.sleep(0.5)
    return report


def _judge(report: DeliveryReport | None) -> Finding:
    if report is None:
        return note(f"Postfix's log says nothing of the test mail after {_REPORT_WAIT} seconds. Run: mailq")
    if report.status == "passed_on":
        return ok("Postfix passed the test mail on")
    what = "bounced" if report.status == "bounced" else "was deferred, and Postfix will try again"
    cause = BOUNCES[report.category or "other"]
    return problem(f"The test mail {what} (code {report.code}): {cause.what}. {cause.remedy}")


def spf_and_dmarc(home: Home, resolver_address: str | None) -> Iterator[Finding]:
    domain = home.settings.mail_from.rpartition("@")[2]
    try:
        resolver = dns.resolver.Resolver(configure=not resolver_address)
        if resolver_address:
            host, _, port = resolver_address.rpartition(":")
            resolver.port, resolver.nameservers = int(port), [host.strip("[]")]
        yield (spf := _judge_spf(domain, _records(resolver, domain, r"v=spf1( |$)")))
        # A domain without a policy takes that of the nearest domain above it.
        labels = domain.split(".")
        for holder in (".".join(labels[start:]) for start in range(len(labels) - 1)):
            if dmarc := _records(resolver, f"_dmarc.{holder}", r"v *= *DMARC1 *(;|$)"):
                yield _judge_dmarc(holder, dmarc, inherited=holder != domain, spf_can_pass=spf.verdict == "ok")
                return
        yield problem(
            f"{domain} has no DMARC record, which Gmail and Yahoo ask for. "
            f'Add a TXT record named _dmarc.{domain} with "v=DMARC1; p=none".'
        )
    except (dns.exception.DNSException, OSError, ValueError):
        yield note(f"Could not check SPF and DMARC for {domain}: DNS gave no answer.")


def _records(resolver: dns.resolver.Resolver, name: str, start: str) -> list[str]:
    try:
        answer = resolver.resolve(f"{name}.", "TXT", lifetime=_DNS_TIMEOUT)
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return []
    texts = (b"".join(record.strings).decode(errors="replace") for record in answer)
    return [text.lower() for text in texts if re.match(start, text, re.I)]


def _judge_spf(domain: str, spf: list[str]) -> Finding:
    if not spf:
        return problem(
            f"{domain} has no SPF record, so its mail may land in spam. "
            'Add the TXT record that your mail provider gives you. It starts with "v=spf1".'
        )
    if len(spf) > 1:
        return problem(f"{domain} has {len(spf)} SPF records, and mailboxes then believe none. Merge them into one.")
    if not re.search(r" (\+?(all|a|mx|ptr|ip4|ip6|include|exists)\b|redirect=)", spf[0]):
        return problem(f"The SPF record of {domain} lets nobody send. Add your mail provider's include: to it.")
    return ok(f"{domain} has one SPF record. Check that it names your mail provider")


def _judge_dmarc(domain: str, dmarc: list[str], inherited: bool, spf_can_pass: bool) -> Finding:
    if len(dmarc) > 1:
        return problem(f"{domain} has {len(dmarc)} DMARC records, and mailboxes then believe none. Keep one.")
    tags = dict(re.findall(r"(\w+) *= *(\w+)", dmarc[0]))
    policy = (inherited and tags.get("sp")) or tags.get("p")
    if policy not in ("none", "quarantine", "reject"):
        return problem(f'The DMARC record of {domain} has no policy. Write "v=DMARC1; p=none".')
    if policy != "none" and not spf_can_pass:
        return problem(
            f"The DMARC record of {domain} says to {policy} mail that is not vouched for, and SPF vouches for none. "
            "Unless your provider signs it with DKIM, it will not arrive. Mend the SPF record, or write p=none."
        )
    return ok(f"{domain} has one DMARC record, with the policy {policy}")
