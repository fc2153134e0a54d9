"""This module searches a transcript. Patterns meet the decoded words, never the JSON that carries them."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import re2

from agyctl.transcript.options import DEFAULT_RESULTS, DEFAULT_ROLES, MOST_STEPS, ROLES, QueryMode
from agyctl.transcript.source import Source, source_of
from agyd.agents.agy.transcript.log import open_log
from agyd.agents.agy.transcript.steps import Step
from agyd.protocol.errors import BadInput, BadUsage
from agyd.text import one_line

LONGEST_PATTERN = 1_000
MOST_REQUIRED_WORDS = 6
SEARCH_SECONDS = 30
EXCERPT_BEFORE, EXCERPT_WIDTH = 40, 120


class Query(msgspec.Struct, kw_only=True):
    query: str | None = None
    literal: bool = False
    roles: tuple[str, ...] = DEFAULT_ROLES
    mode: QueryMode = "auto"
    start_step: int | None = None
    end_step: int | None = None
    last_turns: int = 0
    max_results: int = DEFAULT_RESULTS
    include_thinking: bool = False
    include_tool_calls: bool = False
    summary_only: bool = False

    def given(self) -> dict[str, object]:
        """Return the arguments that differ from their defaults."""
        fields = msgspec.structs.fields(self)
        return {field.name: value for field in fields if (value := getattr(self, field.name)) != field.default}


class Match(msgspec.Struct):
    step: Step
    field: str | None  # Where the pattern was found.
    excerpt: str


class Matches(msgspec.Struct):
    source: Source
    query: Query
    total: int
    matches: list[Match]
    not_a_regex: str | None  # Why the pattern was taken as plain text, unasked.


def query(path: Path, asked: Query) -> Matches:
    """Return the last `max_results` steps that pass every filter, and how many pass in all."""
    _check(asked)
    pattern, not_a_regex = _compile(asked.query, asked.literal) if asked.query else (None, None)
    words = required_words(asked.query or "", asked.literal or not_a_regex is not None)
    roles = set(ROLES if "all" in asked.roles else asked.roles or DEFAULT_ROLES)
    first = asked.start_step or 0
    last = float("inf") if asked.end_step is None else asked.end_step
    deadline = time.monotonic() + SEARCH_SECONDS

    def wanted(step: Step) -> bool:
        if not (first <= step.index <= last and _has_role(step, roles)):
            return False
        if pattern is None:
            return True
        # RE2 takes linear time, but a pattern can still make each byte very dear.
        if time.monotonic() > deadline:
            raise BadInput(f"the search gave up after {SEARCH_SECONDS} s. Simplify the pattern, or narrow the steps.")
        return pattern.search("\n".join([text for _, text in _fields(step)]).encode()) is not None

    with open_log(path) as log:
        outline = log.outline(wanted, asked.last_turns, words=words)
        start = outline.start_of_last(asked.last_turns)
        positions = outline.last_wanted(start, min(asked.max_results, MOST_STEPS))
        matches = [_match(log.step(outline, at), pattern, asked) for at in positions]
        return Matches(source_of(log, outline), asked, outline.count_wanted(start), matches, not_a_regex)


def _check(asked: Query) -> None:
    if unknown := [role for role in asked.roles if role not in ROLES]:
        raise BadUsage(f"there is no role called {one_line(unknown[0])}. Use {', '.join(ROLES)}.")
    if asked.max_results < 1:
        raise BadUsage("the number of results must be at least 1.")
    if min(asked.last_turns, asked.start_step or 0, asked.end_step or 0) < 0:
        raise BadUsage("steps and turns cannot be negative. Count back with the last turns instead.")
    if asked.end_step is not None and asked.end_step < (asked.start_step or 0):
        raise BadUsage(f"the start step, {asked.start_step}, lies after the end step. Swap them.")
    if len(asked.query or "") > LONGEST_PATTERN:
        raise BadInput(f"a query may have {LONGEST_PATTERN:,} characters. Search for a part of it.")


def _compile(text: str, literal: bool) -> tuple[Any, str | None]:
    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    options.never_capture = True
    source, problem = text.encode(errors="replace"), None
    if not literal:
        try:
            return re2.compile(b"(?m)" + source, options), None
        except re2.error as error:
            problem = error.args[0].decode(errors="replace").partition(":")[0]
    return re2.compile(re2.escape(source), options), problem


def required_words(pattern: str, literal: bool) -> list[bytes]:
    """Return words of which every match must hold one, or none if that cannot be told at a glance.

    Every alternative starts the pattern or follows a bar, and its plain opening is bound to be in the match.
    """
    openings = [pattern] if literal else [_plain_opening(part) for part in pattern.split("|")]
    words = [max(re.findall("[A-Za-z]+", opening), key=len, default="") for opening in openings]
    return [word.lower().encode() for word in words] if all(words) and len(words) <= MOST_REQUIRED_WORDS else []


def _plain_opening(pattern: str) -> str:
    plain, *rest = re.split(r"[\\.^$*+?{}()\[\]]", pattern.removeprefix("^").removeprefix(r"\b"), maxsplit=1)
    return plain[:-1] if rest else plain  # What follows may make the last character optional.


def _has_role(step: Step, roles: set[str]) -> bool:
    return step.role in roles or (step.failed and "error" in roles) or (bool(step.calls) and "tool" in roles)


def _fields(step: Step) -> Iterator[tuple[str, str]]:
    if step.text:
        yield "content", step.text.replace("\r\n", "\n")
    if step.calls:
        lines = [(call.name, *(f"{key}: {value}" for key, value in call.flat_args())) for call in step.calls]
        yield "tool_calls", "\n".join(map("\n".join, lines))
    if step.thinking:
        yield "thinking", step.thinking


def _match(step: Step, pattern: Any, asked: Query) -> Match:
    field, excerpt = _excerpt(step, pattern)
    if not asked.include_thinking:
        step.thinking = ""
    return Match(step, field, one_line(excerpt, EXCERPT_WIDTH))


def _excerpt(step: Step, pattern: Any) -> tuple[str | None, str]:
    for field, text in _fields(step) if pattern else ():
        encoded = text.encode()
        if found := pattern.search(encoded):
            start = max(found.start() - EXCERPT_BEFORE, 0)
            return field, ("…" if start else "") + encoded[start:].decode(errors="ignore")
    return None, next((text for _, text in _fields(step)), "")
