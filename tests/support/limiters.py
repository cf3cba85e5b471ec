"""The ways in which servers limit a sender. Times are in seconds."""

from collections import deque


class AtOnce:
    def __init__(self, most):
        self.most, self.ends = most, []

    def admits(self, now, takes):
        self.ends = [end for end in self.ends if end > now]
        if len(self.ends) >= self.most:
            return False
        self.ends.append(now + takes)
        return True


class SlidingWindow:
    def __init__(self, most, period):
        self.period, self.taken = period, deque(maxlen=most)

    def admits(self, now, takes):
        if len(self.taken) == self.taken.maxlen and self.taken[0] > now - self.period:
            return False
        self.taken.append(now)
        return True


class FixedWindow:
    def __init__(self, most, period):
        self.most, self.period, self.window, self.taken = most, period, None, 0

    def admits(self, now, takes):
        if now // self.period != self.window:
            self.window, self.taken = now // self.period, 0
        self.taken += 1
        return self.taken <= self.most


class Bucket:
    def __init__(self, most, period):
        self.most, self.rate, self.tokens, self.filled_at = most, most / period, most, 0

    def admits(self, now, takes):
        self.tokens, self.filled_at = min(self.most, self.tokens + (now - self.filled_at) * self.rate), now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True
