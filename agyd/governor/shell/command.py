"""This module describes one program that a command line runs, and parses its arguments."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from agyd.governor.files import LONGEST_PATH, real_path

UNKNOWN = "\0"  # Stands in a word for whatever only running the command would tell.


@dataclass(frozen=True)
class Surroundings:
    """Describes where a command's streams lead, and how it is run."""

    stdin_file: str | None = None
    stdin_text: str | None = None
    stdin_from: "Command | None" = None
    stdout_file: str | None = None
    background: bool = False
    time_limit: float | None = None
    times: float = 1  # How many runs this one stands for. Infinite if it is repeated for good.
    wrappers: tuple[str, ...] = ()
    plain: bool = True  # At the top level, in no pipe, with its output going to the terminal.


@dataclass(eq=False)
class Command:
    """Describes one run of a program.

    `argv` is expanded and has no wrappers. `offset` is the byte at which a plain, bare command starts.
    """

    argv: list[str]
    cwd: str
    surroundings: Surroundings
    offset: int | None = None
    piped_to: "Command | None" = None

    @property
    def program(self) -> str:
        return program_name(self.argv[0])

    @property
    def args(self) -> list[str]:
        return self.argv[1:]

    def paths(self, words: Sequence[str]) -> list[str]:
        return [path for word in words if (path := resolve(self.cwd, word)) != UNKNOWN]


@dataclass
class Script:
    """Lists all that one command line runs, redirects to and assigns."""

    commands: list[Command] = field(default_factory=list)
    redirected_to: list[str] = field(default_factory=list)
    assigned: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Arguments:
    options: dict[str, list[str]]
    operands: list[str]

    def has(self, names: str) -> bool:
        return any(name in self.options for name in names.split())

    def values(self, names: str) -> list[str]:
        return [value for name in names.split() for value in self.options.get(name, ())]


def program_name(word: str) -> str:
    name = os.path.basename(word)
    return "python" if name.rstrip("0123456789.") in ("python", "pypy") else name


def resolve(cwd: str, word: str) -> str:
    """Return a word's absolute path.

    As in the kernel, a link is followed before a `..`, a `.` or a final slash is applied.
    """
    path = os.path.join(cwd, word)
    if UNKNOWN in path or word in ("", "-") or len(path) > LONGEST_PATH:
        return UNKNOWN
    folder, name = os.path.split(f"/{path.lstrip('/')}")
    if name in ("", ".") or "/../" in f"{folder}/{name}/":
        folder = real_path(folder)
    return os.path.normpath(os.path.join(folder, name))


def glob_matches(name: str, pattern: str) -> bool:
    """Return whether a name matches.

    A pattern longer than any name never does, since it can take seconds to compile.
    """
    return len(pattern) <= 255 and fnmatchcase(name, pattern)


def parse(args: Sequence[str], valued: str = "", *, in_order: bool = False) -> Arguments:
    """Split as getopt does, but accept any option. Those in `valued` take a value.

    With `in_order` the first operand ends the options, as it does for a program that runs another.
    """
    takes_value = valued.split()
    options: dict[str, list[str]] = {}
    operands: list[str] = []
    rest = iter(args)
    for arg in rest:
        if arg == "--":
            operands += rest
        elif arg.startswith("--") or arg in takes_value:
            name, equals, value = arg.partition("=")
            given = [value] if equals else [next(rest, "")] if name in takes_value else []
            options.setdefault(name, []).extend(given)
        elif arg.startswith("-") and arg != "-":
            for end, letter in enumerate(arg[1:], start=2):
                values = options.setdefault(f"-{letter}", [])
                if f"-{letter}" in takes_value:
                    values.append(arg[end:] or next(rest, ""))
                    break
        else:
            operands += [arg, *rest] if in_order else [arg]
    return Arguments(options, operands)


def seconds(word: str) -> float | None:
    """Read a duration as `sleep` and `timeout` take it, or return None."""
    unit = {"s": 1, "m": 60, "h": 3600, "d": 86_400}.get(word[-1:])
    try:
        return float(word[:-1]) * unit if unit else float(word)
    except ValueError:
        return None
