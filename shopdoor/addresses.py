"""Mail addresses: the one rule for them, and help with how people type and paste them. Nothing is looked up."""

import re
from difflib import SequenceMatcher
from urllib.parse import unquote

from email_validator import EmailNotValidError, validate_email

from shopdoor.errors import Problem
from shopdoor.languages import gettext as _

MAX_LENGTH = 254
# Letters and digits with single marks between them, under a usual ending: the full check would only take longer.
_PLAIN = re.compile(r"[a-z0-9]+([._+-][a-z0-9]+)*@([a-z0-9]+[.-])*[a-z0-9]+\.(com|net|org|[a-z]{2})")


def clean_address(typed: str) -> str:
    """Return the address in pure ASCII, with its domain in IDNA form, so that any transport can send to it."""
    typed = typed.strip()
    if len(typed) < 64 and _PLAIN.fullmatch(typed):
        return typed
    if not typed:
        raise Problem(_("Enter an email address."))
    if len(typed) > MAX_LENGTH:
        raise Problem(_("Enter an email address of at most %(num)s characters.", num=MAX_LENGTH))
    if "@" in typed and not typed.rpartition("@")[0].isascii():
        raise Problem(_("Enter an email address with no accents or special letters before the @."))
    try:
        address = validate_email(typed, check_deliverability=False, test_environment=True).ascii_email
    except EmailNotValidError:
        address = None
    # Mail software decodes "=?" in a header, which could turn one address into another.
    if address is None or "=?" in address:
        raise Problem(_("Enter an email address like name@example.com."))
    return address


def readable_address(address: str) -> str:
    """The address as its owner writes it, with an international domain in its own letters."""
    if "xn--" not in address:
        return address
    return validate_email(address, check_deliverability=False, test_environment=True).normalized


_INVISIBLE = " \t\r\n\xa0\xad\u180e\u3000\ufeff" + "".join(
    map(chr, [*range(0x2000, 0x2010), *range(0x2028, 0x2030), *range(0x205F, 0x2070)])
)
_FROM_FULL_WIDTH = {0xFEE0 + each: each for each in range(0x21, 0x7F)} | {0x3002: ord("."), 0x2212: ord("-")}
# The most used come first. Some are here only so that they are not taken for a slip.
_DOMAINS = """
    gmail.com hotmail.com yahoo.com outlook.com icloud.com live.com aol.com googlemail.com protonmail.com proton.me
    msn.com me.com mac.com mail.com email.com ymail.com gmx.com gmx.net comcast.net btinternet.com fastmail.com
    hotmail.co.uk yahoo.co.uk gmx.de web.de t-online.de freenet.de posteo.de online.de bluewin.ch
    orange.fr wanadoo.fr free.fr sfr.fr laposte.net hotmail.fr yahoo.fr libero.it virgilio.it alice.it tiscali.it
    ziggo.nl kpnmail.nl telenet.be sapo.pt uol.com.br bol.com.br wp.pl onet.pl interia.pl o2.pl op.pl telia.com
    yahoo.co.jp docomo.ne.jp ezweb.ne.jp softbank.ne.jp qq.com 163.com 126.com sina.com foxmail.com
""".split()  # noqa: SIM905
# These have a domain in many countries. In .co, .cm and .om it is far more often a slip for .com.
_NATIONAL = re.compile(r"(hotmail|outlook|live|yahoo|gmx|protonmail)\.(?!co$|cm$|om$)(com?\.)?[a-z]{2}")


def unwrap(pasted: str) -> str:
    """The address out of `Ann <ann@example.com>` or a mailto: link, without invisible characters around it."""
    text = pasted.translate(_FROM_FULL_WIDTH).strip(_INVISIBLE)
    named = re.fullmatch(r"([^<>\r\n]*)<([^<>]+)>", text)
    if named and ("@" not in named[1] or named[1].strip(" \"'") in named[2]):  # not a list of two addresses
        text = named[2].strip(_INVISIBLE)
    if text.lower().startswith("mailto:"):
        text = unquote(text[len("mailto:") :].partition("?")[0]).strip(_INVISIBLE)
    return text


def suggestion(address: str) -> str:
    """The address at the well-known provider that its domain nearly spells, or an empty string."""
    name, _, domain = address.rpartition("@")
    domain = domain.lower()
    if domain in _DOMAINS or _NATIONAL.fullmatch(domain):
        return ""
    likeness = {known: SequenceMatcher(None, domain, known).ratio() for known in _DOMAINS}
    nearest = max(likeness, key=likeness.__getitem__)
    return f"{name}@{nearest}" if likeness[nearest] > 0.86 else ""
