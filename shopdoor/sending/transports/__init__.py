"""Ways to hand a mail over. No transport touches the database, and none retries by itself.

Each module here is one: its name is the value of the TRANSPORT setting, and its `TRANSPORT` is the class.
"""

from importlib import import_module

from shopdoor.sending.contract import Transport
from shopdoor.settings import Settings


def transport_for(settings: Settings) -> Transport:
    transport: Transport = import_module(f"{__name__}.{settings.transport}").TRANSPORT(settings)
    return transport
