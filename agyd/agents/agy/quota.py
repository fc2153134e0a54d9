"""This module reads agy's `/usage` report, which costs no quota and starts no conversation."""

import datetime
import re
from collections.abc import Mapping, Sequence

import msgspec

from agyd.agents.agy import command
from agyd.agents.usage import Window
from agyd.protocol.errors import BadInput
from agyd.protocol.workers import QuotaBucket
from agyd.system import programs
from agyd.text import one_line

USAGE_ARGUMENTS = ("-p", "/usage", "--output-format", "json")
_GEMINI, _ARGON = "Gemini", "Gemini Argon"


class _Bucket(msgspec.Struct):
    window: str = ""
    remaining_fraction: float = 0
    reset_time: str = ""


class _Group(msgspec.Struct):
    name: str = ""
    buckets: list[_Bucket] = []


async def read(configured: Sequence[str], env: Mapping[str, str], cwd: str) -> list[QuotaBucket]:
    argv = [command.find(env, cwd, *configured[:1]), *configured[1:], *USAGE_ARGUMENTS]
    answer = await programs.run(argv, env, timeout=30)
    if (buckets := decode_usage(answer.stdout)) is None:
        raise BadInput(f"agy gave no quota figures ({one_line(answer.stderr or answer.stdout)}). Run `agy` to sign in.")
    return buckets


def decode_usage(output: str) -> list[QuotaBucket] | None:
    try:
        groups = msgspec.convert(msgspec.json.decode(output)["command"]["data"]["groups"], list[_Group])
    except (msgspec.DecodeError, KeyError, TypeError):
        return None
    return [
        QuotaBucket(group.name, bucket.window, bucket.remaining_fraction, bucket.reset_time)
        for group in groups
        for bucket in group.buckets
    ]


def windows_in(buckets: Sequence[QuotaBucket]) -> list[tuple[str, Window]]:
    """Return each bucket as a window, after the name of its quota. Argon shares Gemini's unless it has its own."""
    found = [
        (quota_group(each.group), Window(each.window, 1 - each.remaining_fraction, _seconds(each.reset_time)))
        for each in buckets
    ]
    if all(group != _ARGON for group, _ in found):
        found += [(_ARGON, window) for group, window in found if group == _GEMINI]
    return found


def _seconds(timestamp: str) -> float | None:
    try:
        return datetime.datetime.fromisoformat(timestamp).timestamp()
    except ValueError:
        return None


def quota_group(model: str | None) -> str:
    """Return the name of the quota that this model draws on.

    On some plans Argon shares the other Gemini models' quota. Each group then finds for itself that it is used up.
    """
    if re.search("claude|gpt", model or "", re.I):
        return "Claude and GPT"
    return _ARGON if "argon" in (model or "").lower() else _GEMINI
