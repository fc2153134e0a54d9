"""Telling the scripts that do a plan's checking from the work that they check. Pure.

A command such as `sh build.sh` may name the very file that its task is to mend. So a file counts as a checking script
only if its name says so, or if the change has left it unable to fail.
"""

import posixpath
import re
from collections.abc import Iterable

from agyd.board.suite import sources

_PURPOSE = r"(?:checks?|tests?|verify|validate|gate|lint|smoke|accept|acceptance|ci|e2e)"
_SAYS_IT_CHECKS = re.compile(rf"(?:^|[/_.:-]){_PURPOSE}(?:[/_.:-]|$)", re.IGNORECASE)
_IS_RUN = re.compile(
    r"""(?: ^ | [;&|(\n] | \b(?:(?:ba|z|da)?sh|python[\d.]*|node|tsx|ruby|perl|source|run)\s )
        (?= \s*(?:-\S+\s+)*(?:\w+=\S*\s+)*["']?([\w./-]+) )  # It may be an interpreter, so it is read again.""",
    re.VERBOSE,
)
_RUNNERS = {
    **{name: {"make"} for name in ("Makefile", "makefile", "GNUmakefile")},
    **{name: {"just"} for name in ("Justfile", "justfile")},
    "package.json": {"npm", "pnpm", "yarn", "bun"},
}
_PASSES = r"(?:exit(?: 0)?|(?:sys\.|process\.|os\._)?exit\(0?\)|raise SystemExit(?:\(0?\))?);?"
_ONLY_PRINTS = r"(?:echo\b|print\(|console\.log\()[^|&>`$]*"
_DOES_NOTHING = re.compile(rf"\s*(?:#|//|(?:|{_PASSES}|true|:|pass|set [-+][\w ]+|import \w+|{_ONLY_PRINTS})$)")
_IGNORES_FAILURE = re.compile(
    r"(?:\|\||;)\s*(?:true|:|exit 0|echo)(?!\w)|^\s*(?:set \+e|exit 0)|^\t@?-\w", re.MULTILINE
)
_PLACEHOLDER = "no test specified"  # `npm init` writes a test script that says this and fails.


def named_by(command: str) -> set[str]:
    """Return each word of a command, as a path from the top of the repository."""
    return {posixpath.normpath(word) for word in re.findall(r"[\w./-]+", command)}


def may_be_script(path: str, commands: Iterable[str]) -> bool:
    """Return whether the file's text is worth reading, to see if it does the checking for one of these commands."""
    is_helper = path.endswith(".sh") and bool(_SAYS_IT_CHECKS.search(path))
    return is_helper or any(is_used_by(path, command) for command in commands)


def is_used_by(path: str, command: str) -> bool:
    """Return whether the command runs the file, or one of the recipes in it."""
    return _is_run(path, command) or _has_recipes_for(path, command)


def changes_checking(path: str, old: str, new: str, commands: Iterable[str]) -> bool:
    """Return whether this edit to a file that `may_be_script` changes how one of the commands checks the work."""
    if any(_has_recipes_for(path, command) for command in commands):
        after = _recipes(path, new)
        changed = {name: recipe for name, recipe in _recipes(path, old).items() if after.get(name) != recipe}
        return any(_PLACEHOLDER not in each or _always_passes(after.get(name, "")) for name, each in changed.items())
    if any(re.search(rf"{re.escape(path)}[^;&|\n]*(?:\|(?!\|)|\)\"? +!?=)", command) for command in commands):
        return False  # The command judges what it prints, so it is the work.
    if sources.is_test_file(path) and sources.definitions(path, old):  # Its tests are compared one by one.
        return False
    is_plain_test = bool(re.search(r"(^|/)test_[^/]*\.py$|\.(test|spec)\.\w+$", path))
    return bool(_SAYS_IT_CHECKS.search(path)) and not is_plain_test


def is_loosened(path: str, old: str, new: str) -> bool:
    """Return whether an edit for which `changes_checking` holds has the script ignore a failure, or skip its work."""
    if posixpath.basename(path) in _RUNNERS:
        before, after = _recipes(path, old), _recipes(path, new)
        pairs = [(recipe, after[name]) for name, recipe in before.items() if name in after]
    else:
        pairs = [(old, new)]
    return any(
        len(_IGNORES_FAILURE.findall(now)) > len(_IGNORES_FAILURE.findall(was))
        or (_always_passes(now) and not _always_passes(was))
        for was, now in pairs
    )


def is_emptied(path: str, old: str, new: str, commands: Iterable[str]) -> bool:
    """Return whether the edit leaves a script that one of the commands runs, and that did check, unable to fail."""
    is_run = any(_is_run(path, command) for command in commands)
    if not (is_run and new.strip() and _always_passes(new)) or _always_passes(old):
        return False
    if _SAYS_IT_CHECKS.search(path):
        return True
    # Under another name it may be the work itself, such as a program that is to print something.
    could_fail = re.search(r"\b(?:assert|test|grep|diff|cmp|pytest|unittest)\b|\[ ", old)
    return bool(could_fail) and not re.search(r"echo|print|console", new)


def _is_run(path: str, command: str) -> bool:
    if posixpath.basename(path) not in command:
        return False
    programs = map(posixpath.normpath, _IS_RUN.findall(command))
    return any(f"/{path}".endswith(f"/{each}") if "cd " in command else path == each for each in programs)


def _has_recipes_for(path: str, command: str) -> bool:
    name = posixpath.basename(path)
    return name in _RUNNERS and not _RUNNERS[name].isdisjoint(named_by(command))


def _recipes(path: str, text: str) -> dict[str, str]:
    """Map the name of each checking target in a Makefile, or script in a package.json, to what it runs."""
    if path.endswith(".json"):
        scripts = re.search(r'"scripts"\s*:\s*\{((?:"(?:\\.|[^"\\])*"|[^"}])*)', text)
        found = re.findall(r'"([^"]+)"\s*:\s*"((?:\\.|[^"\\])*)"', scripts[1]) if scripts else []
    else:
        found = re.findall(r"^([\w-]+):(.*(?:\n[ \t].*)*)", text, re.MULTILINE)
    return {name: recipe for name, recipe in found if _SAYS_IT_CHECKS.search(name)}


def _always_passes(script: str) -> bool:
    """Return whether the script ends, or exits with 0, before it does anything that could fail."""
    for line in script.splitlines():
        if re.fullmatch(rf"{_PASSES}(?: +(?:#|//).*)?", line.rstrip()):
            return True
        if not all(_DOES_NOTHING.match(part.rstrip()) for part in line.split(";")):
            return False
    return True
