"""Ways to hand a mail over. No transport touches the database, and none retries by itself."""

from shopdoor.settings import Settings
from shopdoor.transports import contract, postmark, resend, smtp


def transport_for(settings: Settings) -> contract.Transport:
    kinds: dict[str, type[contract.Transport]] = {
        "smtp": smtp.Smtp,
        "resend": resend.Resend,
        "postmark": postmark.Postmark,
    }
    return kinds[settings.transport](settings)
