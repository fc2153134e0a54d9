"""This module says what can be told of a bash command without running it."""

import re

from agyd.core.shell.outline import Pipeline, Statement, outline

SEARCHES = {"grep", "egrep", "fgrep", "rg", "diff", "cmp"}  # Their exit code 1 is an answer.
TESTS = {"test", "[", "[[", "command", "which", "type"}
JUDGES = SEARCHES | TESTS | {"awk"}  # With these a script judges what another command has printed.

_PLAIN_NAME = re.compile(r"[A-Za-z_][\w.+-]*")
_ALWAYS_SUCCEED = {"true", ":", "echo", "printf", "sleep", "pwd", "date", "set"}
# With any of these, a command may itself provide a program, or go on without one.
_MAY_FIND_ITS_OWN = re.compile(r"PATH|\|\||\b(source|eval|install|alias|function|set \+e)\b|(^|[\s;&(])\.\s|\(\s*\)")


def mentions(text: str, names: set[str]) -> bool:
    """Return whether any of the names is a word of the text."""
    return not names.isdisjoint(re.split(r"[\s;|&(`]+", text))


def programs_needed_by(command: str) -> list[str]:
    """Return the names that the command is sure to look up on the PATH that it starts with."""
    if _MAY_FIND_ITS_OWN.search(command):
        return []
    stages = (stage for statement in outline(command) for each in statement.pipelines for stage in each.stages)
    names = (stage.command[:1] for stage in stages if stage.kind == "simple")
    return list(dict.fromkeys(name for found in names for name in found if _PLAIN_NAME.fullmatch(name)))


def cannot_fail(command: str) -> bool:
    """Return whether the command succeeds whatever the project is like, as `true` and `make test || true` do."""
    statements = outline(command)
    ignores_failures = bool(re.search(r"\bset \+e\b", command)) and not re.search(r"\$\{?\?|\bexit\b(?! 0)", command)
    return all(map(_always_succeeds, statements[-1:] if ignores_failures else statements))


def _always_succeeds(statement: Statement) -> bool:
    succeeds = True
    for pipeline in statement.pipelines:
        is_harmless = _is_harmless(pipeline)
        succeeds = (succeeds or is_harmless) if pipeline.joined_by == "||" else (succeeds and is_harmless)
    return succeeds


def _is_harmless(pipeline: Pipeline) -> bool:
    return not pipeline.is_negated and all(
        not stage.substitutions and (stage.command == ["exit", "0"] or stage.name in _ALWAYS_SUCCEED)
        for stage in pipeline.stages
    )
