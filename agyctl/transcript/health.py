"""This module judges whether a conversation is spending its context well, and says what to do if it is not."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from agyctl.transcript.blocks import code, heading
from agyctl.transcript.hints import Hint
from agyctl.transcript.render import header, size
from agyctl.transcript.source import Source, source_of
from agyd.agents.agy import tools
from agyd.agents.agy.hooks import Payload, ToolCall
from agyd.agents.agy.transcript.log import open_log
from agyd.agents.agy.transcript.steps import Step
from agyd.governor import rtk
from agyd.governor.files import Files
from agyd.governor.verdict import Session
from agyd.text import one_line, plural

RECENT_STEPS = 100
MOST_POLLS = 3
MOST_READS = 2
MOST_TURNS = 40
MOST_TOKENS = 200_000
LARGE_BYTES = 32_000
LISTED = 3

Verdict = Literal["HEALTHY", "WARNING", "CRITICAL"]


class Load(msgspec.Struct):
    step: int
    what: str
    size: int


class Usage(msgspec.Struct):
    responses: int = 0
    tool_calls: int = 0
    failures: int = 0
    checkpoints: int = 0
    context_tokens: int | None = None
    largest: list[Load] = []
    # The rest cover recent steps only, so that a conversation can recover.
    polls: int = 0
    repeated_reads: dict[str, int] = {}
    large_results: int = 0


class Health(msgspec.Struct):
    source: Source
    verdict: Verdict
    usage: Usage
    rtk: str | None  # Where the program is, by the caller's PATH.
    advice: list[str]


def health(path: Path) -> Health:
    program = rtk.find(Session(path=os.environ.get("PATH", "")), Files())
    with open_log(path) as log:
        outline = log.outline(lambda _: False)
        count = len(outline.indices)
        usage = measure((log.step(outline, at) for at in range(count)), count)
        verdict, advice = judge(usage, outline.turns)
        return Health(source_of(log, outline), verdict, usage, program, advice)


def measure(steps: Iterable[Step], count: int) -> Usage:
    usage = Usage()
    recent: list[tools.Call] = []
    for position, step in enumerate(steps):
        usage.responses += step.role == "assistant"
        usage.checkpoints += step.role == "checkpoint"
        usage.failures += step.failed
        usage.tool_calls += len(step.calls)
        usage.context_tokens = step.context_tokens or usage.context_tokens
        weight = step.size()
        if weight and (len(usage.largest) < LISTED or weight > usage.largest[-1].size):
            loads = [*usage.largest, Load(step.index, heading(step), weight)]
            usage.largest = heapq.nlargest(LISTED, loads, key=lambda load: load.size)
        if position >= count - RECENT_STEPS:
            usage.large_results += step.role == "tool" and weight > LARGE_BYTES
            for call in step.calls:
                recent.append(tools.normalise(Payload(conversation_id="-", tool_call=ToolCall(call.name, call.args))))
    usage.polls, usage.repeated_reads = _polls(recent), _repeated_reads(recent)
    return usage


def _polls(calls: list[tools.Call]) -> int:
    """Count status checks, and timers set again for the same task. One timer is a fair guard against a hang."""
    watched = [call.task for call in calls if isinstance(call, tools.Timer) and call.task]
    return sum(isinstance(call, tools.CheckTask) for call in calls) + len(watched) - len(set(watched))


def _repeated_reads(calls: list[tools.Call]) -> dict[str, int]:
    """Map each file to how often the same lines of it were read with no write in between."""
    reads: dict[str, Counter[tools.Read]] = {}
    most: Counter[str] = Counter()
    for call in calls:
        if isinstance(call, tools.Write):
            reads.pop(call.path, None)
        elif isinstance(call, tools.Read):
            ranges = reads.setdefault(call.path, Counter())
            ranges[call] += 1
            most[call.path] = max(most[call.path], ranges[call])
    return {path: times for path, times in most.most_common(LISTED) if times > 1}


def judge(usage: Usage, turns: int) -> tuple[Verdict, list[str]]:
    polling = usage.polls > MOST_POLLS
    remedies = {
        "Stop polling. End the turn: agy wakes the agent when a background task ends.": polling,
        "The same lines were read again and again. Work from what has been read already.": any(
            times > MOST_READS for times in usage.repeated_reads.values()
        ),
        "Large results are filling the context. Search first, then read only the lines needed.": (
            usage.large_results > 1
        ),
        "The conversation is long. Write down where the work stands, and go on in a fresh one.": (
            turns > MOST_TURNS or (usage.context_tokens or 0) > MOST_TOKENS
        ),
    }
    advice = [remedy for remedy, applies in remedies.items() if applies]
    return "CRITICAL" if polling else "WARNING" if advice else "HEALTHY", advice


def render_health(report: Health, hint: Hint) -> str:
    usage = report.usage
    context = "not recorded" if usage.context_tokens is None else f"about {usage.context_tokens:,} tokens"
    reads = ", ".join(f"{code(one_line(path))} {times} times" for path, times in usage.repeated_reads.items())
    parts = [
        header("Context health", report.source),
        f"**{report.verdict}.** {' '.join(report.advice) or 'Nothing needs doing.'}",
        f"- Context: {context}; {plural(usage.checkpoints, 'checkpoint')}; "
        f"{size(report.source.size)} on disk\n"
        f"- Work: {plural(usage.responses, 'response')}, {plural(usage.tool_calls, 'tool call')}, "
        f"{plural(usage.failures, 'failed step')}\n"
        f"- Polls in the last {RECENT_STEPS} steps: {usage.polls}\n"
        f"- Repeated reads in the last {RECENT_STEPS} steps: {reads or 'none'}\n"
        f"- RTK: {f'working, at {code(report.rtk)}' if report.rtk else 'not on PATH (it shortens output)'}",
    ]
    if usage.largest:
        parts.append(f"Largest steps (to read one: {code(hint({'step_index': usage.largest[0].step}))}):")
        parts.append("\n".join(f"- {load.what}: {size(load.size)}" for load in usage.largest))
    return "\n\n".join(parts)
