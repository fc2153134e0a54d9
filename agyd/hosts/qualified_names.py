"""This module rewrites another host's replies for this machine, where its `w` is `w@box`. It does no I/O."""

import re
from typing import Any, TypeVar

import msgspec

from agyd.protocol.base import SAFE_NAME, Address
from agyd.protocol.frames import REQUESTS

T = TypeVar("T")

_NAMES = {"name", "names", "worker", "launcher", "sender", "recipient", "to", "thread", "shared_with"}
_BY_NAME = {"still_held", "repositories"}
_ADVICE = {"detail", "next_step", "note"}
_COMMANDS = "|".join(kind.access.command for kind in REQUESTS if kind.access.command)
_NAME_IN_COMMAND = re.compile(rf"\bagyctl (?:{_COMMANDS}) (?!NAME\b)(?>{SAFE_NAME})(?!@)")
_COMMAND_FOR_THERE = re.compile(r"`agyctl (?:daemon|doctor|inbox|launch|prune|quota|transcript)\b[^`]*`")


def at(name: str, host: str) -> str:
    return str(Address.of(name).on(host)) if name else ""


def advice_from(text: str, host: str) -> str:
    """Rewrite the commands in another host's advice, so that they act on its worker and not on a namesake here."""
    return _COMMAND_FOR_THERE.sub(rf"\g<0> on {host}", _NAME_IN_COMMAND.sub(rf"\g<0>@{host}", text))


def reply_from(reply: T, host: str, field: str = "") -> T:
    """Return a copy of another host's reply in which every name ends in `@host`."""
    value: Any = reply
    if isinstance(value, msgspec.Struct):
        facts = msgspec.structs.asdict(value)
        value = type(value)(**{name: reply_from(each, host, name) for name, each in facts.items()})
    elif isinstance(value, list) and field != "events":
        value = [reply_from(each, host, field) for each in value]
    elif isinstance(value, dict) and field in _BY_NAME:
        value = {at(name, host): reply_from(each, host, "note") for name, each in value.items()}
    elif isinstance(value, str):
        value = at(value, host) if field in _NAMES else advice_from(value, host) if field in _ADVICE else value
    return value  # type: ignore[no-any-return]
