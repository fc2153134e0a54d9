"""This module turns SIGINT, SIGTERM and the print timeout into exceptions that can be put off for a while."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Interrupted(BaseException):
    pass


class TimedOut(BaseException):
    pass


RAISES = {signal.SIGINT: Interrupted, signal.SIGTERM: Interrupted, signal.SIGALRM: TimedOut}

# One list for each open `deferred` block. A signal mask would do, but hooks would inherit it.
_put_off: list[list[int]] = []


def listen() -> None:
    for number in RAISES:
        signal.signal(number, _arrive)


def ignore() -> None:
    for number in RAISES:
        signal.signal(number, signal.SIG_IGN)


def _arrive(number: int, _frame: object = None) -> None:
    if not _put_off:
        raise RAISES[signal.Signals(number)]
    _put_off[-1].append(number)


@contextmanager
def deferred() -> Iterator[None]:
    """Put off those exceptions until the block ends."""
    _put_off.append([])
    try:
        yield
    finally:
        for number in _put_off.pop():
            _arrive(number)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `TimedOut` in the block after so many seconds, or never for zero."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def hang() -> NoReturn:
    while True:
        time.sleep(3600)
