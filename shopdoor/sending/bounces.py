"""Asking the transport what became of the mail that it accepted."""

from shopdoor.clock import DAY
from shopdoor.database import Database
from shopdoor.logs import log
from shopdoor.outbox import deliveries
from shopdoor.sending.contract import Transport, Unavailable
from shopdoor.sending.lookups import question_about

_WATCHED_FOR = 6 * DAY  # Postfix gives up on deferred mail after five
_MOST = 500


def collect(db: Database, transport: Transport) -> None:
    if not transport.reports_delivery:
        return
    with db.read() as tx:
        questions = [question_about(tx, each) for each in deliveries.awaited(tx, tx.now - _WATCHED_FOR, _MOST)]
    try:
        reports = list(transport.delivery_reports(questions)) if questions else []
    except Unavailable as error:
        log.warning("bounces_unavailable reason=%s", error.reason)
        return
    with db.write() as tx:
        for report in reports:
            deliveries.record(tx, *report)
