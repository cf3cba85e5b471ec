"""Shopdoor's categories in an owner's words."""

from datetime import tzinfo
from typing import NamedTuple

from shopdoor.clock import local

RESOLUTIONS = {
    "link_used": "The link was used, so the mail arrived",
    "link_opened": "The link was opened, so the mail arrived",
    "found": "The mail server turned out to have taken it",
    "expired": "The link expired or ended first, so it was not sent again",
    "absent": "It turned out not to have been taken",
    "replayed": "The provider confirmed it when asked again, with no second copy",
    "resubmitted": "Nothing showed that it arrived, so we chose to try again",
    "dismissed": "Dismissed by an admin",
}


class Times(NamedTuple):
    """Spells a moment for someone reading now: the date only if it is not today."""

    now: int
    zone: tzinfo | None

    def __call__(self, at: int | None, seconds: bool = False) -> str:
        moment = local(at or self.now, self.zone)
        time = f"{moment:%H:%M:%S}" if seconds else f"{moment:%H:%M}"
        today = local(self.now, self.zone)
        if moment.date() == today.date():
            return time
        return f"{time} on {moment.day} {moment:%b}" + (f" {moment.year}" if moment.year != today.year else "")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
