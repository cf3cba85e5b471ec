"""File locks. The kernel drops them with their process, so none goes stale."""

import fcntl
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_FLOCK = struct.Struct("hhqqi")  # C's struct flock: type, whence, start, length, pid
_LONGEST_CLAIM = 10**9  # nanoseconds for which a waiter keeps its place, so that a frozen one holds nobody up for long


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def lock_in_turn(folder: Path, timeout: float) -> Iterator[None]:
    """An exclusive lock that goes to waiters in the order of their arrival. Raises TimeoutError.

    With flock alone, a busy process takes the lock again before anyone else has woken. So each waiter marks its
    place, by locking the byte whose offset is its time of arrival, and tries flock only when no earlier byte is marked.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        arrived = time.monotonic_ns()
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, arrived, 1, 0))
        while _has_earlier_waiter(descriptor, arrived) or not try_lock(descriptor, fcntl.LOCK_EX):
            waited = (time.monotonic_ns() - arrived) / 10**9
            if waited > timeout:
                raise TimeoutError
            if waited < 0.001:  # most writes are over sooner than the shortest sleep
                os.sched_yield()
            else:
                time.sleep(min(waited / 20, 0.002))
        yield
    finally:
        os.close(descriptor)


def _has_earlier_waiter(descriptor: int, arrived: int) -> bool:
    since = max(time.monotonic_ns() - _LONGEST_CLAIM, 0)
    if since >= arrived:
        return False
    found = fcntl.fcntl(
        descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, since, arrived - since, 0)
    )
    return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)
