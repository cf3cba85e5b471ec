"""The throttle against simulated servers, in simulated time. test_relays.py has the same on real sockets."""

import heapq
import random
from statistics import mean

import pytest

from shopdoor.sending.throttle import Throttle
from tests.support.limiters import AtOnce, Bucket, FixedWindow, SlidingWindow


def drain(limiter, mails, latency, seed):
    """Return the seconds and the attempts that it took. A connection that has carried mail is replaced if refused."""
    chance = random.Random(seed)
    throttle = Throttle(12, chance.random)
    throttle.connected()
    now = attempts = used_connections = 0
    waiting, answers = mails, []
    while waiting or answers:
        for _ in range(min(throttle.slots(now, max(throttle.most_connections() - len(answers), 0)), waiting)):
            used, takes = used_connections > 0, latency * chance.uniform(0.8, 1.2)
            taken = limiter.admits(now / 1000, takes)
            delay = takes if taken else takes * chance.uniform(0.1, 1)
            heapq.heappush(answers, (now + 1 + round(delay * 1000), taken, used))
            waiting, attempts, used_connections = waiting - 1, attempts + 1, used_connections - used
            throttle.claimed(now, len(answers))
        wakes = [now + throttle.wait(now)] if waiting and throttle.wait(now) else []
        now = min(wakes + [at for at, *_ in answers[:1]])
        while answers and answers[0][0] <= now:
            _, taken, used = heapq.heappop(answers)
            if taken:
                used_connections += 1
                throttle.accepted(now)
            else:
                waiting += 1
                if throttle.is_limited or not used:
                    throttle.rate_limited(now)
    return now / 1000, attempts


CASES = [
    *[(AtOnce, (most,), mails, 0.3, mails * 0.3 / most) for most in (1, 3, 8) for mails in (60, 600)],
    *[
        (kind, (most, period), mails, latency, mails * period / most)
        for kind in (Bucket, FixedWindow, SlidingWindow)
        for most, period, mails in [(14, 1, 300), (1, 1, 100), (5, 1, 100), (50, 1, 1000), (30, 60, 150)]
        for latency in (0.005, 0.05, 0.2)
    ],
]


@pytest.mark.parametrize(("kind", "limit", "mails", "latency", "least"), CASES)
def test_a_drain_takes_little_more_time_and_few_more_attempts_than_it_must(kind, limit, mails, latency, least):
    seconds, attempts = zip(*(drain(kind(*limit), mails, latency, seed) for seed in range(10)), strict=True)
    assert mean(seconds) < 1.5 * least and max(seconds) < 1.6 * least
    assert mean(attempts) < 1.5 * mails and max(attempts) < 1.6 * mails
