"""Lays out the phases of a board's tasks as bars on one axis of time. It does no I/O."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agyd.protocol.board import Activity, Phase

_TICKS = (0, 50, 100)
_NARROWEST = 0.4


class Bar(NamedTuple):
    """One phase. Its place and its width are percentages of the axis."""

    activity: Activity
    left: float
    width: float
    seconds: float


class Chart(NamedTuple):
    """The bars of each task by its id, and the times that label the axis."""

    rows: dict[str, list[Bar]]
    ticks: list[str]


def chart_of(phases: Mapping[str, Sequence[Phase]], now: float | None, most_rows: int) -> Chart:
    """Lay out the tasks that were active last. The axis ends `now` or, for a board at rest, with its last event."""
    if not phases:
        return Chart({}, [])
    latest = sorted(phases, key=lambda id: phases[id][-1].since)[-most_rows:]
    start = min(phases[id][0].since for id in latest)
    end = max(phases[latest[-1]][-1].since, now or 0)
    length = max(end - start, 0.001)

    def bars(of_task: Sequence[Phase]) -> list[Bar]:
        found = []
        for phase, until in zip(of_task, [*(each.since for each in of_task[1:]), end], strict=True):
            if phase.activity != "finished":
                width = max(100 * (until - phase.since) / length, _NARROWEST)
                left = min(100 * (phase.since - start) / length, 100 - width)
                found.append(Bar(phase.activity, round(left, 2), round(width, 2), until - phase.since))
        return found

    form = "%H:%M:%S" if length < 600 else "%H:%M" if length < 86_400 else "%b %d"
    ticks = [time.strftime(form, time.localtime(start + length * each / 100)) for each in _TICKS]
    return Chart({id: bars(phases[id]) for id in sorted(latest, key=lambda id: phases[id][0].since)}, ticks)
