"""This module reads programs that are written on the command line, as in `python -c`.

Only calls on a literal are understood, or on an argument, or on a name that is assigned a literal and nothing else.
"""

import re
from typing import NamedTuple

from agyd.governor.shell.command import UNKNOWN, Arguments, Command, parse

_CODE_OPTIONS = {"python": "-c", "node": "-e -p --eval --print", "ruby": "-e", "perl": "-e -E"}
_LONGEST_CODE = 1 << 16
_LITERAL = r"""[rf]?['"][^'"\n]{0,4096}['"]"""
_ATOM = rf"(?:{_LITERAL}|[\w.]{{1,80}}(?:\[\d\])?)"
_PATH = rf"(?<![\w.])((?:pathlib\.|os\.path\.)?(?:Path|expanduser)\(\s*{_ATOM}\s*\)|{_ATOM})"
_FIRST = rf"\(\s*{_PATH}\s*(?=[,)])"
_WRITE_MODE = r"""\s*(?:mode\s*=\s*)?['"](?:[wa]|r[bt]?\+)"""
_MOVES = r"os\.(?:rename|replace)|shutil\.move|renameSync"

_ASSIGNED = re.compile(rf"\b(\w+) *=(?!=) *(?:{_PATH} *(?=[;\n]|$))?")
_READ = re.compile(
    rf"\b(?:open|readFile|readFileSync|File\.read){_FIRST}(?!,{_WRITE_MODE})"
    rf"|{_PATH}(?=\.read_|\.open\((?!{_WRITE_MODE}))"
)
_WRITTEN = re.compile(
    rf"\bopen{_FIRST},{_WRITE_MODE}|{_PATH}(?=\.write_|\.open\({_WRITE_MODE})"
    rf"|\b(?:(?:write|append)File(?:Sync)?|File\.write){_FIRST}"
    rf"|\b(?:{_MOVES}|shutil\.copy(?:2|file)?|copyFileSync)\([^,()]{{1,4096}},\s*{_PATH}\s*\)"
)
_REMOVED = re.compile(rf"\b(?:os\.remove|unlink|rmtree|unlinkSync|rmSync|{_MOVES}){_FIRST}|{_PATH}(?=\.unlink)")

_NUMBER = r"\d{1,9}(?:\.\d*)?"
_IDLING = re.compile(
    rf"(?:time\.)?sleep[ (](?P<seconds>{_NUMBER})\)?|setTimeout\(\(\) *=> *{{ *}}, *(?P<milliseconds>{_NUMBER})\)"
    rf"|import time|from time import sleep|(?:print|puts)[ (]{_LITERAL}\)?|"
)


class Touched(NamedTuple):
    read: list[str]
    written: list[str]
    removed: list[str]


def _arguments(command: Command) -> Arguments:
    return parse(command.args, f"{_CODE_OPTIONS[command.program]} -m -W -X", in_order=True)


def code(command: Command) -> str | None:
    """Return the program text that the command gives to an interpreter, if it gives any."""
    options = _CODE_OPTIONS.get(command.program)
    if options is None:
        return None
    given = _arguments(command)
    if given.has(options):
        return "\n".join(given.values(options))
    return command.surroundings.stdin_text if given.operands[:1] in ([], ["-"]) and not given.has("-m") else None


def files(command: Command) -> Touched:
    """Return the files that the command's inline program reads, writes and removes."""
    if not (text := code(command)) or len(text) > _LONGEST_CODE:
        return Touched([], [], [])
    operands = [word for word in _arguments(command).operands if word != "-"]
    names = {f"sys.argv[{number}]": word for number, word in enumerate(operands, start=1)}
    for name, value in _ASSIGNED.findall(text):
        names[name] = UNKNOWN if name in names else _value(value, names)
    found = (pattern.findall(text) for pattern in (_READ, _WRITTEN, _REMOVED))
    return Touched(*([_value("".join(groups), names) for groups in matches] for matches in found))


def _value(expression: str, names: dict[str, str]) -> str:
    atom = expression.partition("(")[2][:-1].strip() if expression.endswith(")") else expression
    return atom.lstrip("rf")[1:-1] if atom.endswith(("'", '"')) else names.get(atom, UNKNOWN)


def sleep(command: Command) -> float | None:
    """Return the seconds slept by a program that does nothing else, or None for any other."""
    if (text := code(command)) is None:
        return None
    total = 0.0
    for statement in re.split("[;\n]", text):
        if (found := _IDLING.fullmatch(statement.strip())) is None:
            return None
        total += float(found["seconds"] or 0) + float(found["milliseconds"] or 0) / 1000
    return total
