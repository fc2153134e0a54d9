"""A process, as every system can describe it."""

from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    ticks: int  # When it started, in hundredths of a second: since boot on Linux, and since 1970 on macOS.
    birth: str  # Tells it from every other that has had, or will have, its pid.
