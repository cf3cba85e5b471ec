"""Shopdoor's categories in an owner's words."""

from datetime import tzinfo
from typing import NamedTuple

from shopdoor.audit import Event
from shopdoor.clock import local

EVENTS = {event.name: event.value for event in Event}
OUTCOMES = {
    "submitting": "No answer is recorded yet",
    "accepted": "The mail server took it",
    "not_sent": "Not sent",
    "unknown": "Unknown",
}
RESOLUTIONS = {
    "link_used": "The link was used",
    "link_opened": "The link was opened, by a person or a mail scanner",
    "found": "The mail server turned out to have taken it",
    "expired": "It stayed unknown until the request ran out or ended",
    "absent": "The mail server turned out not to have taken it",
    "replayed": "The provider confirmed it when asked again, with no second copy",
    "resubmitted": "Nothing showed that it got through, so it was tried again",
    "dismissed": "Dismissed",
}
DELIVERIES = {"passed_on": "Passed on to the next mail server", "deferred": "Delayed", "bounced": "Bounced"}
DELIVERY_CAUSES = {
    "address": "the address does not exist",
    "mailbox_full": "the mailbox is full",
    "blocked": "the customer's mail provider blocked it",
    "unreachable": "the customer's mail provider could not be reached",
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
