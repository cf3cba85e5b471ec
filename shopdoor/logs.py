"""One line an event, on standard error, with ids and never an address or a link."""

import logging

log = logging.getLogger("shopdoor")


def log_to_stderr(level: int) -> None:
    if not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
        log.addHandler(handler)
    log.setLevel(level)
    log.propagate = False
