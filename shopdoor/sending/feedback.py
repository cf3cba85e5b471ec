"""What each answer from the transport means for the run as a whole."""

from shopdoor.clock import SECOND, monotonic
from shopdoor.sending.blame import SEVERAL
from shopdoor.sending.dispatch import Claim
from shopdoor.sending.throttle import Throttle
from shopdoor.transports.contract import STOPS_ALL_MAIL, Reason, Result

REFUSALS = (Reason.RECIPIENT, Reason.POLICY)
_TOO_MANY_REFUSALS = 50  # in a row: a shop that is barred does not try its whole queue at once


class Feedback:
    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._refusals = 0
        self._put_off: dict[
            int, Claim
        ] = {}  # by intent: told "later" with no cause, which may turn out to be a throttle

    def note(self, claim: Claim, result: Result) -> list[Claim]:
        """Adjust the throttle. Return the claims, this one or earlier, that turn out to have met a rate limit."""
        throttle, now, reason = self._throttle, monotonic(), result.reason
        self._refusals = 0 if result.outcome == "accepted" else self._refusals + (reason in REFUSALS)
        if result.outcome == "accepted":
            throttle.accepted(now)
        elif reason in STOPS_ALL_MAIL or self._refusals >= _TOO_MANY_REFUSALS:
            self._refusals = 0
            throttle.failed(now, 15 * SECOND)
        elif reason is Reason.RATE or (reason is Reason.RECONNECT and throttle.is_limited):
            throttle.rate_limited(now, result.retry_after)
        elif reason is Reason.BUSY and not result.about_recipient:
            self._put_off[claim.intent.id] = claim
            if throttle.is_limited or len(self._put_off) >= SEVERAL:
                throttled, self._put_off = list(self._put_off.values()), {}
                for _ in throttled:
                    throttle.rate_limited(now)
                return throttled
        return []
