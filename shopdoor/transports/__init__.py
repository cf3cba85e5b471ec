"""Ways to hand a mail over. No transport touches the database, and none retries by itself.

Each value of the TRANSPORT setting names a module here, whose `TRANSPORT` is the class.
"""

from importlib import import_module

from shopdoor.settings import Settings
from shopdoor.transports.contract import Transport


def transport_for(settings: Settings) -> Transport:
    transport: Transport = import_module(f"{__name__}.{settings.transport}").TRANSPORT(settings)
    return transport
