"""This module finds a caller's time zone, which need not be the one that the daemon started in."""

import contextlib
import datetime
import io
import os
import struct
from collections.abc import Mapping
from zoneinfo import ZoneInfo

# A zone file with no history. A line that follows it gives the rule for all time.
_EMPTY_ZONE = (b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1) + bytes(7)) * 2


def zone_of(env: Mapping[str, str]) -> datetime.tzinfo:
    """Return the zone that a program with this environment would use. `TZ` may be a name, a file or a rule."""
    name = env.get("TZ", "/etc/localtime").removeprefix(":")
    with contextlib.suppress(OSError, ValueError, KeyError, struct.error):
        if not os.path.isabs(name):
            return ZoneInfo(name)
        if os.path.isfile(name):
            with open(name, "rb") as file:
                return ZoneInfo.from_file(file)
    with contextlib.suppress(ValueError):
        return ZoneInfo.from_file(io.BytesIO(_EMPTY_ZONE + f"\n{name}\n".encode()))
    return datetime.UTC
