"""SPF and DMARC: the DNS records by which mailboxes decide whether the shop's mail is forged."""

import re
from collections.abc import Iterator

import dns.exception
import dns.inet
import dns.resolver

from shopdoor.errors import Problem
from shopdoor.home import Home
from shopdoor.install.doctor.finding import Finding, note, ok, problem

_TIMEOUT = 3  # seconds


def spf_and_dmarc(home: Home, resolver_address: str | None) -> Iterator[Finding]:
    domain = home.settings.mail_from.rpartition("@")[2]
    try:
        resolver = _resolver(resolver_address)
        spf = _records(resolver, domain, r"v=spf1( |$)")
        yield _judge_spf(domain, spf)
        # A domain without a policy takes that of the nearest domain above it.
        labels = domain.split(".")
        for holder in (".".join(labels[start:]) for start in range(len(labels) - 1)):
            if dmarc := _records(resolver, f"_dmarc.{holder}", r"v *= *DMARC1 *(;|$)"):
                yield _judge_dmarc(holder, dmarc, inherited=holder != domain, spf_can_pass=_can_pass(spf))
                return
        yield problem(
            f"{domain} has no DMARC record, which Gmail and Yahoo ask for. "
            f'Add a TXT record named _dmarc.{domain} with "v=DMARC1; p=none".'
        )
    except (dns.exception.DNSException, OSError):
        yield note(f"Could not check SPF and DMARC for {domain}: DNS gave no answer.")


def _resolver(address: str | None) -> dns.resolver.Resolver:
    resolver = dns.resolver.Resolver(configure=not address)
    if address:
        host, _, port = address.rpartition(":")
        if not dns.inet.is_address(host.strip("[]")):
            raise Problem("--resolver must be an IP address and a port, like 127.0.0.53:53.")
        resolver.port, resolver.nameservers = int(port), [host.strip("[]")]
    return resolver


def _records(resolver: dns.resolver.Resolver, name: str, start: str) -> list[str]:
    try:
        answer = resolver.resolve(f"{name}.", "TXT", lifetime=_TIMEOUT)
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return []
    texts = (b"".join(record.strings).decode(errors="replace") for record in answer)
    return [text.lower() for text in texts if re.match(start, text, re.I)]


def _can_pass(spf: list[str]) -> bool:
    allows = r"\+?(all|a|mx|ptr|ip4|ip6|include|exists)\b|redirect="
    return len(spf) == 1 and any(re.match(allows, term) for term in spf[0].split())


def _judge_spf(domain: str, spf: list[str]) -> Finding:
    if not spf:
        return problem(
            f"{domain} has no SPF record, so its mail may land in spam. "
            'Add the TXT record that your mail provider gives you. It starts with "v=spf1".'
        )
    if len(spf) > 1:
        return problem(f"{domain} has {len(spf)} SPF records, and mailboxes then believe none. Merge them into one.")
    if not _can_pass(spf):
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
