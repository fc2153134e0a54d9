"""This module predicts what simple commands print, so that names passed through `$(...)` or `xargs` can be followed."""

import os
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Literal

from agyd.agents.agy.customisation import matches
from agyd.governor.files import Files
from agyd.governor.shell.command import UNKNOWN, Command, glob_matches, parse, resolve
from agyd.governor.shell.words import MOST_WORDS

_FIND_RUNS = ("-exec", "-execdir", "-ok")
_FIND_TESTS = (
    "-name",
    "-iname",
    "-path",
    "-ipath",
    "-wholename",
    "-regex",
    "-iregex",
    "-type",
    "-maxdepth",
    "-mindepth",
)
_LONGEST_FIND = 60


def predict_output(command: Command, files: Files) -> str:
    """Return what the command would print, or `UNKNOWN`."""
    files.budget.spend()
    given = parse(command.args, "-n -k" if command.program in ("head", "tail", "sort") else "")
    match command.program, given.operands:
        case ("echo", words) | ("printf", [_, _, *_] as words):
            return " ".join(words[command.program == "printf" :])
        case "printf", [text]:
            return text.replace("\\n", "\n")
        case "pwd", _:
            return command.cwd
        case "realpath" | "readlink", words:
            return "\n".join(command.paths(words))
        case "dirname", [word]:
            return os.path.dirname(word) or "."
        case "seq", [*bounds, last] if len(bounds) < 2 and all(map(_is_count, given.operands)):
            return "\n".join(map(str, range(int(bounds[0]) if bounds else 1, int(last) + 1)[:MOST_WORDS]))
        case "ls", words if not given.has("-l"):
            folder = resolve(command.cwd, words[0] if words else ".")
            listed = len(words) < 2 and files.is_folder(folder) and not given.has("-d")
            return "\n".join([name for name in files.names(folder) if name[0] != "."] if listed else words)
        case "find", _ if not find_runs(command):
            return "\n".join(find_matches(command, files))
        case "git", ["ls-files", _, *_] if set(given.options) <= {"-z"}:
            below = (entry for top in command.paths(given.operands[1:]) for entry in files.walk(top))
            return "\n".join(islice((path for path, is_folder in below if not is_folder), MOST_WORDS))
        case "cat" | "head" | "tail" | "sort" | "uniq", []:
            return read_stdin(command, files)
    return UNKNOWN


def read_stdin(command: Command, files: Files) -> str:
    """Return the text on a command's standard input, or `UNKNOWN`."""
    if command.surroundings.stdin_text is not None:
        return command.surroundings.stdin_text
    return predict_output(command.surroundings.stdin_from, files) if command.surroundings.stdin_from else UNKNOWN


def find_runs(command: Command) -> list[str]:
    """Return the command that a `find` runs on each match, in which `{}` stands for the match."""
    for index, arg in enumerate(command.args):
        if arg == "-delete":
            return ["rm", "{}"]
        if arg in _FIND_RUNS:
            return list(takewhile(lambda word: word not in (";", "+"), command.args[index + 1 :]))
    return []


def find_matches(command: Command, files: Files) -> list[str]:
    """Return what a `find` matches, as far as names, types and depth decide it."""
    args = [arg for arg in command.args if arg not in ("-L", "-H", "-P", "(", ")")]
    starts = list(takewhile(lambda arg: not arg.startswith(("-", "!")), args))
    tests = list(takewhile(lambda arg: arg not in _FIND_RUNS, args[len(starts) :]))
    if len(tests) > _LONGEST_FIND:
        return []
    paths = (
        path
        for start in starts or ["."]
        for top in command.paths([start])
        for path in _search(top, start.rstrip("/"), tests, files)
    )
    return list(islice(paths, MOST_WORDS))


def _search(top: str, spelled: str, tests: list[str], files: Files) -> Iterator[str]:
    pruned: tuple[str, ...] = ()
    for path, is_folder in files.walk(top):
        below = path[len(top) :]
        outcome = _outcome(tests, spelled + below, is_folder, below.count("/"))
        if path.startswith(pruned):
            continue
        if outcome == "prune":
            pruned += (f"{path}/",)
        # A -prune that ends the expression, with no -o after it, still passes its matches on.
        if outcome == "match" or (outcome == "prune" and "-o" not in tests[tests.index("-prune") :]):
            yield path


def _outcome(tests: list[str], path: str, is_folder: bool, depth: int) -> Literal["match", "prune"] | None:
    passing, negated = True, False
    rest = iter(tests)
    for test in rest:
        if test in ("-o", "-or"):
            if passing:
                return "prune" if "-prune" in rest else "match"
            passing = True
        elif test == "-prune" and passing:
            return "prune"
        elif test in ("-empty", "-size"):  # These are for clearing up, and seldom hit a file that matters.
            passing = passing and negated
        elif test in _FIND_TESTS:
            value = next(rest, "")
            passing = passing and _holds(test, value, path, is_folder, depth) != negated
        negated = test in ("!", "-not")
    return "match" if passing else None


def _holds(test: str, value: str, path: str, is_folder: bool, depth: int) -> bool:
    if test == "-type":
        return ("d" if is_folder else "f") in value
    if test.endswith("depth"):
        return _is_count(value) and (depth <= int(value) if test == "-maxdepth" else depth >= int(value))
    if test.endswith("regex"):
        return len(value) <= 255 and matches(f"(?i){value}" if test == "-iregex" else value, path)
    subject = os.path.basename(path) if test in ("-name", "-iname") else path
    return glob_matches(subject.lower(), value.lower()) if test[1] == "i" else glob_matches(subject, value)


def _is_count(word: str) -> bool:
    return word.isdecimal() and len(word) < 10
