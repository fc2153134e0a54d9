"""This module words the rule for a confined worker, and finds in a command's output what was refused.

The kernel says only "Permission denied" and tells the daemon nothing, so a refusal is known only if a program names it.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from agyd.core.sandbox import policy, wrapping
from agyd.core.sandbox.policy import AgentAccess, Policy, is_within
from agyd.protocol.confinement import Confinement, Refusal, RefusedAccess
from agyd.text import one_line

MOST = 10  # From one output, or in one list.

_DENIAL = re.compile(r"permission denied|EACCES|operation not permitted|read-only file system", re.IGNORECASE)
# A path in any quotes, or else a bare one that is absolute or climbs out of the folder.
_PATH = re.compile(r"""['"`‘“]((?:\.\./|/)[^'"`’”]+)['"`’”]|(?<![\w/.:-])((?:\.\./|/)[^\s'"`’”:,;()]+)""")  # noqa: RUF001
_OF_WRITING = re.compile(r"creat|writ|touch|mkdir|remove|unlink|rename|move|lock|truncat", re.IGNORECASE)
_FULL_LINE = re.compile(r"^(.{78}(?:\S |.\S))\n", re.MULTILINE)
_LONGEST_LINE, _LINES_TRIED = 2000, 50


def rule(confinement: Confinement) -> str:
    """Return what a confined worker is told at the start of each conversation, and again when it is refused."""
    places = ", ".join(one_line(path, 300) for path in confinement.writable[:MOST])
    temporary = "/tmp" if os.path.realpath("/tmp") in confinement.shared_temporary else "$TMPDIR (not /tmp itself)"
    return (
        f"agyd confines you: you can write only in {places}, your shell's $HOME "
        f"and {temporary}. The user's keys and hidden files are closed. chmod and sudo will not help, and do not look "
        "for a way round. If the task needs more, ask: `agyctl send user 'I need to write PATH because ...'`. "
        "If `kill` is refused for a process that you started, use `agyctl kill PID`."
    )


def mentions_one(text: str) -> bool:
    """Return whether the text may tell of a refusal. It is quick, and does no I/O."""
    return _DENIAL.search(_unwrapped(text)) is not None


def _unwrapped(text: str) -> str:
    """Join the lines that a terminal has broken, as Gemini CLI's does at 80 columns."""
    return _FULL_LINE.sub(r"\1", text)


def found_in(output: str, confinement: Confinement, env: Mapping[str, str]) -> list[Refusal]:
    """List the paths that the output says were refused, and that the confinement accounts for."""
    if not mentions_one(output):
        return []
    allowed = wrapping.commands_policy(confinement, env, AgentAccess())
    lines = [line[:_LONGEST_LINE] for line in _unwrapped(output).splitlines() if _DENIAL.search(line)][:_LINES_TRIED]
    found = (next(_refusals_in(line, confinement, allowed), None) for line in lines)
    return list(dict.fromkeys(filter(None, found)))[:MOST]


def _refusals_in(line: str, confinement: Confinement, allowed: Policy) -> Iterator[Refusal]:
    """Yield the refusals that a line may tell of, likeliest first. A program's own path at its start is none."""
    for quoted, bare in reversed(_PATH.findall(line.replace("\0", ""))):
        if line.startswith(f"{bare}: ") and _DENIAL.match(line, len(bare) + 2) is None and not quoted:
            continue
        path = os.path.realpath(os.path.join(confinement.folder, quoted or bare.rstrip(".")))
        if is_within(path, "/proc") or policy.may_write(confinement, path):
            continue
        if Path(path).is_socket():
            yield refusal_of("sockets", path, confinement)
        elif policy.may_read(allowed, path) or not os.path.exists(path) or _OF_WRITING.search(_PATH.sub("", line)):
            yield refusal_of("write", path, confinement)
        else:
            yield refusal_of("read", path, confinement)


def refusal_of(access: RefusedAccess, path: str, confinement: Confinement) -> Refusal:
    """Describe a refusal. Only what exists can be allowed, so for a new file its folder is named, if that is safe."""
    folder = os.path.dirname(path)
    is_too_wide = any(is_within(each, folder) for each in (confinement.user_home, *confinement.closed))
    names_folder = not os.path.lexists(path) and os.path.isdir(folder) and not is_too_wide
    return Refusal(access, _storable(path), _storable(folder if names_folder else path))


def _storable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
