"""Help with an address as people type and paste it. It works from the text alone, and looks nothing up."""

import re
from difflib import SequenceMatcher
from urllib.parse import unquote

_INVISIBLE = " \t\r\n\xa0\xad\u180e\u3000\ufeff" + "".join(
    map(chr, [*range(0x2000, 0x2010), *range(0x2028, 0x2030), *range(0x205F, 0x2070)])
)
# The most used come first. Some are here only so that they are not taken for a slip.
_PROVIDERS = """
    gmail.com hotmail.com yahoo.com outlook.com icloud.com live.com aol.com googlemail.com protonmail.com proton.me
    msn.com me.com mac.com mail.com email.com ymail.com gmx.com gmx.net comcast.net btinternet.com fastmail.com
    hotmail.co.uk yahoo.co.uk gmx.de web.de t-online.de freenet.de posteo.de online.de bluewin.ch
    orange.fr wanadoo.fr free.fr sfr.fr laposte.net hotmail.fr yahoo.fr libero.it virgilio.it alice.it tiscali.it
    ziggo.nl kpnmail.nl telenet.be sapo.pt uol.com.br bol.com.br wp.pl onet.pl interia.pl o2.pl op.pl telia.com
    yahoo.co.jp docomo.ne.jp ezweb.ne.jp softbank.ne.jp qq.com 163.com 126.com sina.com foxmail.com
"""
_DOMAINS = _PROVIDERS.split()
# These have a domain in many countries. In .co, .cm and .om it is far more often a slip for .com.
_NATIONAL = re.compile(r"(hotmail|outlook|live|yahoo|gmx|protonmail)\.(?!co$|cm$|om$)(com?\.)?[a-z]{2}")


def unwrap(pasted: str) -> str:
    """The address out of `Ann <ann@example.com>` or a mailto: link, without invisible characters around it."""
    text = pasted.strip(_INVISIBLE)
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
