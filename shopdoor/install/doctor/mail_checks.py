"""The way to the mail server, and a test mail."""

import secrets
import time
from collections.abc import Generator, Iterator
from contextlib import closing

from shopdoor.home import Home
from shopdoor.install.doctor.finding import Finding, note, ok, problem
from shopdoor.reasons import Reason
from shopdoor.sending.compose import Composer
from shopdoor.sending.contract import DeliveryReport, Question, Transport, Unavailable
from shopdoor.sending.transports import transport_for

_REPORT_WAIT = 15  # seconds
_REMEDIES = {
    "address": "The address does not exist. Check its spelling.",
    "mailbox_full": "That mailbox is full. Try another address.",
    "blocked": "The next server distrusts this one. Check SPF, DKIM and DMARC, or relay through a mail provider.",
    "unreachable": "The next server cannot be reached. Many hosts block port 25: relay through a mail provider.",
}


def transport(home: Home, send_to: str | None) -> Iterator[Finding]:
    used = transport_for(home.settings)
    used.timeout = 10
    passed: list[str] = []
    try:
        try:
            with closing(used.connect(passed.append)) as session:
                session.check(passed.append)
        finally:
            yield from map(ok, passed)
        sent = None
        if send_to:
            sent = yield from _send_test_mail(home, used, send_to)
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
    remedy = _REMEDIES.get(report.category or "", "Postfix's log gives the reason.")
    return problem(f"The test mail {what} (code {report.code}). {remedy}")
