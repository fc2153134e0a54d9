"""This module saves work that comes in bursts, such as confining each of a task's git commands."""

import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import cachetools

P = ParamSpec("P")
T = TypeVar("T")

_SECONDS = 5


def cached_briefly(function: Callable[P, T]) -> Callable[P, T]:
    """Return a function that reuses its result for a few seconds, if its arguments have the same `repr`."""
    cache = cachetools.TTLCache[str, T](maxsize=32, ttl=_SECONDS)
    cached = cachetools.cached(cache, key=lambda *given, **named: repr((given, named)), lock=threading.Lock())
    return cast(Callable[P, T], cached(function))
