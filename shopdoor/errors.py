"""What goes wrong: a Problem for a person to put right, or a log line, with ids and never an address or a link."""

import logging
import traceback


class Problem(Exception):
    """Something that a person can put right. The message is one line, fit to show, with no secret."""


def describe(error: BaseException) -> str:
    """Name an unexpected error and its place. Its message may quote an address, so that stays out."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}"


log = logging.getLogger("shopdoor")


def log_to_stderr(level: int) -> None:
    if not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
        log.addHandler(handler)
    log.setLevel(level)
    log.propagate = False
