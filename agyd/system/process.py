"""This module describes a process in the terms that every system has."""

from typing import NamedTuple


class Process(NamedTuple):
    """Identifies one live process."""

    pid: int
    parent: int
    name: str
    ticks: int  # When it started, in hundredths of a second: since boot on Linux, and since 1970 on macOS.
    birth: str  # Tells it from every other that has had, or will have, its pid.
