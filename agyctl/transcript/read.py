"""This module reads the last turns of a conversation, or one step of it in full."""

from bisect import bisect_left
from pathlib import Path

import msgspec

from agyctl.transcript.options import DEFAULT_TURNS, MOST_STEPS, ReadMode
from agyctl.transcript.source import Source, source_of
from agyd.agents.agy.transcript.log import open_log
from agyd.agents.agy.transcript.steps import Call, Step
from agyd.protocol.errors import BadUsage, NotFound
from agyd.text import one_line

SPILL_BYTES = 1_000_000


class Reading(msgspec.Struct):
    source: Source
    mode: ReadMode
    last_turns: int
    include_thinking: bool
    steps: list[Step]
    more: bool  # These turns have earlier steps than those given.


class Detail(msgspec.Struct):
    source: Source
    step: Step


def read(
    path: Path, *, mode: ReadMode = "compact", last_turns: int = DEFAULT_TURNS, include_thinking: bool = False
) -> Reading:
    """Return the newest steps of the last `last_turns` turns, or of all for 0. agy's reminders are left out."""
    if last_turns < 0:
        raise BadUsage("the number of turns cannot be negative. Use 0 for all of them.")
    with open_log(path) as log:
        outline = log.outline(lambda step: step.role != "reminder", last_turns, enough=MOST_STEPS)
        start = outline.start_of_last(last_turns)
        steps = [log.step(outline, at) for at in outline.last_wanted(start, MOST_STEPS)]
        more = outline.count_wanted(start) > len(steps)
        if not include_thinking:
            steps = [msgspec.structs.replace(step, thinking="") for step in steps]
        return Reading(source_of(log, outline), mode, last_turns, include_thinking, steps, more)


def read_step(path: Path, step_index: int, field: str | None = None) -> Detail:
    """Return one whole step, or only its `content`, `thinking`, `tool_calls` or `tool_args:KEY`."""
    with open_log(path) as log:
        outline = log.outline(lambda _: False)
        at = bisect_left(outline.indices, step_index)
        if step_index not in outline.indices[at : at + 1]:
            nearest = " or ".join(map(str, outline.indices[max(at - 1, 0) : at + 1]))
            raise NotFound(
                f"there is no step {step_index}. " + (f"Try {nearest}." if nearest else "The transcript is empty.")
            )
        step = log.step(outline, at)
        if spill := log.spill_of(step):
            step.text = _spilled(spill)
        return Detail(source_of(log, outline), _only(field, step) if field else step)


def _spilled(spill: Path) -> str:
    with spill.open("rb") as file:
        text = file.read(SPILL_BYTES).decode(errors="replace")
        return f"{text}\n[The rest is in {spill}]" if file.read(1) else text


def _only(field: str, step: Step) -> Step:
    bare = msgspec.structs.replace(step, text="", thinking="", calls=())
    match field.partition(":"):
        case ("content", "", ""):
            bare.text = step.text
        case ("thinking", "", ""):
            bare.thinking = step.thinking
        case ("tool_calls" | "tool_args", "", ""):
            bare.calls = step.calls
        case ("tool_args", _, key):
            bare.calls = tuple(Call(call.name, {key: call.args[key]}) for call in step.calls if key in call.args)
        case _:
            raise BadUsage(f"no field is called {one_line(field)}. Use content, thinking, tool_calls or tool_args:KEY.")
    if not (bare.text or bare.thinking or bare.calls):
        raise NotFound(f"step {step.index} has no {one_line(field)}. It has {_fields(step) or 'no text at all'}.")
    return bare


def _fields(step: Step) -> str:
    names = [name for name, text in (("content", step.text), ("thinking", step.thinking)) if text]
    names += dict.fromkeys(f"tool_args:{key}" for call in step.calls for key in call.args)
    return one_line(", ".join(names), 400)
