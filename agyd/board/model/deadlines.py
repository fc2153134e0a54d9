"""When a board must stop, and when its authors are told to wrap up.

Both are times on the wall clock, so the time that a machine spends asleep counts.
"""

import datetime as dt

import msgspec

from agyd.text import duration, parse_deadline

_SHORTEST_WARNING = 600  # Unless that is more than a quarter of the time given.


class Deadline(msgspec.Struct, frozen=True, omit_defaults=True):
    """The deadline of one run of a board."""

    at: float
    wrap_up_at: float
    shown: str  # As the clock of whoever ran the board will read.
    is_near: bool = False  # The time to wrap up has come, so no author starts a turn.

    @property
    def why_stopped(self) -> str:
        return f"it has stopped for its deadline, {self.shown}. The work of its unfinished tasks is kept."

    def for_prompt(self, now: float) -> str:
        """Return what an author is told with each prompt, since some agents can be told nothing in mid-turn."""
        return f"This run has a deadline. End your turn within {duration(self.wrap_up_at - now)}, finished or not."

    def to_wrap_up(self, now: float) -> str:
        """Return what an author is told in mid-turn."""
        return (
            f"Time to wrap up: the deadline is in {duration(self.at - now)}, and your work must still be tested. Start "
            "nothing new, and end your turn as soon as you can. Say `STATUS: done` only if the whole task is done. "
            "Otherwise say what is left and `STATUS: partial`: your files are kept, and you can go on later."
        )


def deadline_from(text: str, now: float, zone: dt.tzinfo) -> Deadline:
    """Return the deadline that is this long from now, or else the next time at which the zone's clocks read so."""
    if isinstance(given := parse_deadline(text), dt.time):
        today = dt.datetime.combine(dt.datetime.fromtimestamp(now, zone), given, zone)
        # When the clocks go back, a time comes twice. One that they skip is taken as if they had not.
        moments = (each.timestamp() for each in (today, today.replace(fold=1), today + dt.timedelta(days=1)))
        at = next(each for each in moments if each > now)
    else:
        at = now + given
    warning = max((at - now) / 10, min((at - now) / 4, _SHORTEST_WARNING))
    return Deadline(at, at - warning, f"{dt.datetime.fromtimestamp(at, zone):%a %H:%M}")
