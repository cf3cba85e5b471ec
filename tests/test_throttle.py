"""The throttle against simulated servers, in simulated time. test_refusals.py has the same on real sockets."""

import heapq
import random
from statistics import mean

import pytest

from shopdoor.clock import MINUTE, doubling
from shopdoor.outbox.refusals import FIRST_WAIT, LONGEST_WAIT, Throttle
from shopdoor.transports.contract import Reason, Result
from tests.support.limiters import AtOnce, Bucket, FixedWindow, SlidingWindow


def drain(limiter, mails, latency, seed):
    """Return the seconds and the attempts that it took. A new run starts each minute, and retries go first."""
    chance = random.Random(seed)
    now = attempts = 0
    run_ends, throttled_at = -chance.randrange(MINUTE), -3 * MINUTE
    fresh, retries, answers = mails, [], []
    while fresh or retries or answers:
        if now >= run_ends:
            throttle, run_ends = Throttle(12), run_ends + MINUTE
            if throttled_at > now - 2 * MINUTE:
                throttle.start_slowly(now, 0)
        for _ in range(throttle.slots(now, max(throttle.connections() - len(answers), 0))):
            if retries and retries[0][0] <= now:
                failures = heapq.heappop(retries)[1]
            elif fresh:
                failures, fresh = 0, fresh - 1
            else:
                break
            takes = latency * chance.uniform(0.8, 1.2)
            heapq.heappush(answers, (now + 1 + round(takes * 1000), limiter.admits(now / 1000, takes), now, failures))
            attempts += 1
            throttle.claimed(now)
        wakes = [now + throttle.wait(now), run_ends, *(each[0] for each in retries[:1] + answers[:1])]
        now = min(wake for wake in [*wakes, now + MINUTE] if wake > now)
        while answers and answers[0][0] <= now:
            _, taken, began, failures = heapq.heappop(answers)
            throttle.note(now, began, Result("accepted") if taken else Result("not_sent", Reason.RATE))
            if not taken:
                throttled_at = now
                heapq.heappush(retries, (now + doubling(failures + 1, FIRST_WAIT, LONGEST_WAIT), failures + 1))
    return now / 1000, attempts


CASES = [
    *[(AtOnce, (most,), 200 * most, 0.3, 60) for most in (1, 3, 8)],
    *[
        (kind, (most, period), mails, latency, mails * period / most)
        for kind in (Bucket, FixedWindow, SlidingWindow)
        for most, period, mails in [(14, 1, 840), (1, 1, 100), (5, 1, 300), (50, 1, 3000), (30, 60, 150)]
        for latency in (0.005, 0.05, 0.2)
    ],
]


@pytest.mark.parametrize(("kind", "limit", "mails", "latency", "least"), CASES)
def test_a_drain_takes_under_three_times_the_least_possible_time(kind, limit, mails, latency, least):
    seconds, attempts = zip(*(drain(kind(*limit), mails, latency, seed) for seed in range(10)), strict=True)
    assert mean(seconds) < 3 * least and mean(attempts) < 1.6 * mails
