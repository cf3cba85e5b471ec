"""Ways to hand a mail over. No transport touches the database, and none retries by itself."""

from shopdoor.sending.transports.contract import Transport
from shopdoor.settings import Settings


def transport_for(settings: Settings) -> Transport:
    """Loads only the transport in use: cron pays for every import once a minute."""
    if settings.transport == "resend":
        from shopdoor.sending.transports.resend import Resend

        return Resend(settings)
    if settings.transport == "postmark":
        from shopdoor.sending.transports.postmark import Postmark

        return Postmark(settings)
    from shopdoor.sending.transports.smtp import Smtp

    return Smtp(settings)
