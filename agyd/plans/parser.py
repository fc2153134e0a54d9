"""From a plan's Markdown to a `Plan`, or to a list of its mistakes. Pure."""

import difflib
import graphlib
import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from agyd.core.settings import convert_table
from agyd.plans.model import VERIFIES_NOTHING, Options, Plan, TaskSpec, waves
from agyd.protocol.base import MAX_MESSAGE_BYTES
from agyd.protocol.errors import BadInput
from agyd.protocol.hub import HOST_NAME
from agyd.text import did_you_mean, one_line

MAX_TASKS = 2000
_MISTAKES_SHOWN = 20
_OPTIONS = [field.encode_name for field in msgspec.structs.fields(Options)]
_KEYS = ("after", "check", "with", "model", "budget", "manual", "hold")
# What other tools call them.
_MEANT = {
    **dict.fromkeys(("depends", "depends on", "dependencies", "deps", "needs", "requires", "blocked by"), "after"),
    **dict.fromkeys(("gate", "verify"), "check"),
    "agent": "with",
}
_ANSWERS = {"yes": True, "true": True, "no": False, "false": False}
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*(\.(?!lock$)[A-Za-z0-9_-]+)*")
_MAX_ID = 60
_HEADING = re.compile(r"[`*]*([^:`*]+)[`*]*\s?:(?:\*\*)?(.*)")
# It may be a list item, and its key may be bold.
_KEY_LINE = re.compile(r"\s*(?:[-*+]\s+)?(?:\*\*)?([A-Za-z][\w-]*(?: on| by)?)(?:\*\*)?\s?:(?:\*\*)?(?!//)(.*)")


class _Heading(NamedTuple):
    at: int  # Lines count from 0 until they are shown.
    text: str


def parse(text: str, source: str = "the plan") -> Plan:
    """Raises `BadInput`, with a line for each mistake."""
    if len(text.encode()) > MAX_MESSAGE_BYTES:
        raise BadInput(f"{source} is over the limit of 1 MiB. Split it, or move its details to files that it names.")
    return _Reader(text, source).read()


class _Reader:
    def __init__(self, text: str, source: str) -> None:
        self._lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        self._source = source
        self._mistakes: list[tuple[int, str]] = []
        self._warnings: list[str] = []
        self._verbatim: set[int] = set()  # Code and comments.
        self._line_of: dict[tuple[str, str], int] = {}  # By a task's id and one of its keys, or "" for its heading.

    def read(self) -> Plan:
        options = self._take_options()
        headings = self._task_headings()
        if len(headings) > MAX_TASKS:
            raise BadInput(f"{self._source} has over {MAX_TASKS:,} tasks, which is the limit. Split it.")
        ends = [*(heading.at for heading in headings), len(self._lines)]
        self._find_stray_options(ends[0])
        tasks = self._linked([self._task(heading, end) for heading, end in zip(headings, ends[1:], strict=True)])
        if not tasks and not self._mistakes:
            self._wrong(0, "there is no task. Begin each with a heading such as `## lexer: Tokenise the file`.")
        if self._mistakes:
            raise BadInput(self._listed_mistakes())
        if not options.gate and not any(task.check for task in tasks):
            self._warnings.append(VERIFIES_NOTHING)
        return Plan(options, self._text(0, ends[0]), tasks, self._warnings[-_MISTAKES_SHOWN:])

    def _wrong(self, at: int, what: str) -> None:
        self._mistakes.append((at, what))

    def _warn(self, at: int, what: str) -> None:
        self._warnings.append(f"{self._source}:{at + 1}: {what}")

    def _listed_mistakes(self) -> str:
        lines = [f"{self._source}:{at + 1}: {one_line(what, 400)}" for at, what in sorted(self._mistakes)]
        if len(lines) == 1:
            return lines[0]
        rest = ["Correct these to see the rest."] if len(lines) > _MISTAKES_SHOWN else []
        return "\n".join([f"{self._source} has {len(lines):,} mistakes.", *lines[:_MISTAKES_SHOWN], *rest])

    def _text(self, start: int, end: int) -> str:
        return "\n".join(self._lines[start:end]).rstrip().lstrip("\n")

    def _take_options(self) -> Options:
        """Their lines are left blank, so that the rest keep their numbers."""
        lines = self._lines
        start = next((at for at, line in enumerate(lines) if line.strip() and not line.startswith("# ")), 0)
        if lines[start].strip() != "+++":
            return Options()
        end = next((at for at in range(start + 1, len(lines)) if lines[at].strip() == "+++"), None)
        if end is None:
            raise BadInput(f"{self._source}:{start + 1}: this `+++` is never closed. Put another after the options.")
        toml = [""] * (start + 1) + lines[start + 1 : end]
        lines[start : end + 1] = [""] * (end + 1 - start)
        try:
            table = tomllib.loads("\n".join(toml))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            at = int(found[1]) - 1 if (found := re.search(r"at line (\d+)", str(error))) else end - 1
            cause = str(error).partition(" (at ")[0]
            self._wrong(at, f'this is not TOML: {cause}. Write an option as `gate = "pytest -q"`, in straight quotes.')
            return Options()
        return convert_table(dict(self._sound_options(table, toml)), Options)

    def _sound_options(self, table: dict[str, Any], toml: list[str]) -> Iterator[tuple[str, Any]]:
        line_of = {re.split(r"[=.\]]", line)[0].strip(" \t[\"'"): at for at, line in enumerate(toml)}
        for given, value in table.items():
            key, at = given.lower().replace("-", "_"), line_of.get(given, 0)
            value = [value] if key in ("protect", "hosts") and isinstance(value, str) else value
            if key not in _OPTIONS:
                offer = did_you_mean(key, _OPTIONS) or f" The options are {', '.join(_OPTIONS)}."
                self._wrong(at, f"there is no option `{given}`.{offer}")
            elif self._fits(at, Options, key, value):
                if key == "protect" and any(".." in each.split("/") or each.startswith("!") for each in value):
                    self._wrong(at, "a protected path cannot hold `..` or begin with `!`. Give it from the top folder.")
                for host in value if key == "hosts" else ():
                    if not re.fullmatch(HOST_NAME, host.lower()):
                        self._wrong(at, f"{host!r} cannot be a host. Write them as `hosts = {{here = 2, box = 6}}`.")
                yield key, value

    def _fits(self, at: int, kind: type[Options | TaskSpec], key: str, value: object) -> bool:
        try:
            convert_table({key: value, **({"id": "", "title": ""} if kind is TaskSpec else {})}, kind)
        except ValueError as error:
            cause = str(error).removeprefix(f"at `{key}`, ").partition(" - at `")[0].replace(" | null", "")
            cause = "it is empty" if "matching regex" in cause else cause
            self._wrong(at, f"`{key}` cannot be {value!r}: {cause}. Correct it, or leave it out.")
            return False
        return True

    def _task_headings(self) -> list[_Heading]:
        from markdown_it import MarkdownIt  # Here, since most daemons never read a plan.

        markdown = MarkdownIt("commonmark").disable(["inline", "lheading", "reference"])
        tokens = markdown.parse("\n".join(self._lines) + "\n")
        headings: list[_Heading] = []
        for n, token in enumerate(tokens):
            start, end = token.map or (0, 0)
            if token.type in ("fence", "code_block") or token.content.startswith("<!--"):
                self._verbatim.update(range(start, end))
                if token.level == 0 and _is_unclosed(token.markup, self._lines[start:end]):
                    self._wrong(
                        start, "this code fence or comment is never closed, so it hides what follows. Close it."
                    )
            elif token.type == "heading_open" and token.tag == "h2" and token.level == 0:
                text = tokens[n + 1].content
                if headings or ":" in text:
                    headings.append(_Heading(start, text))
                else:
                    self._warn(start, f"`## {one_line(text, 40)}` has no id, so it is part of the brief and no task.")
        self._find_hidden_tasks({heading.at for heading in headings})
        return headings

    def _find_hidden_tasks(self, found: set[int]) -> None:
        for at, line in enumerate(self._lines):
            if at not in found and at not in self._verbatim and re.match(r"##\s?[\w.-]+:", line):
                self._wrong(at, "this is not read as a heading. Put a blank line before it, and a space after `##`.")

    def _find_stray_options(self, end: int) -> None:
        """A gate that is taken for prose would let anything land."""
        stray = re.compile(rf"\+\+\+\s*$|({'|'.join(_OPTIONS)})\s*[=:]")
        for at in range(end):
            if at not in self._verbatim and stray.match(self._lines[at]):
                self._wrong(at, 'options go at the top, between two `+++` lines, as in `gate = "pytest -q"`.')
                return

    def _task(self, heading: _Heading, end: int) -> TaskSpec | None:
        named = _HEADING.fullmatch(heading.text)
        id = named[1].strip() if named else ""
        if not named:
            self._wrong(
                heading.at, "this heading has no id. Write a task as `## id: title`, and a part of one as `###`."
            )
            return None
        if len(id) > _MAX_ID or not _ID.fullmatch(id):
            self._wrong(heading.at, f"{id[:80]!r} cannot be an id. Use up to {_MAX_ID} letters, digits, '-', '_', '.'.")
            return None
        if (first := self._line_of.setdefault((id.lower(), ""), heading.at)) != heading.at:
            self._wrong(heading.at, f"the id {id} is already used on line {first + 1}. Rename one of them.")
            return None
        keys: dict[str, Any] = {"id": id, "title": named[2].strip() or id}
        body = heading.at + 1
        for at, key, value in self._key_lines(heading.at + 1, end):
            body = at + 1
            if (first := self._line_of.setdefault((id.lower(), key), at)) != at:
                self._wrong(at, f"`{key}` is already given on line {first + 1}. Put it all on one line.")
            elif self._fits(at, TaskSpec, key, parsed := _value(key, value)):
                keys[key] = parsed
        self._find_stray_keys(body, end)
        return convert_table({**keys, "body": self._text(body, end)}, TaskSpec)

    def _key_lines(self, start: int, end: int) -> Iterator[tuple[int, str, str]]:
        """Up to the first line of prose. `Note: ...` is prose, and `Afer: ...` and `colour: ...` are mistakes."""
        for at in range(start, end):
            if not (line := self._lines[at]).strip():
                continue
            if not (found := _KEY_LINE.fullmatch(line)):
                return
            key, value = found[1].lower(), found[2].strip()
            meant = _MEANT.get(re.sub("[_-]", " ", key)) or "".join(difflib.get_close_matches(key, _KEYS, 1, 0.8))
            if key not in _KEYS:
                if not meant and not line[:1].islower():
                    return
                offer = f"Did you mean `{meant}`?" if meant else f"The keys are {', '.join(_KEYS)}."
                self._wrong(at, f"a task has no key `{found[1]}`. {offer} If this is prose, put a sentence before it.")
            elif not value or value.endswith((",", "\\")):
                self._wrong(at, f"`{key}` needs its whole value on this line.")
            else:
                yield at, key, value

    def _find_stray_keys(self, start: int, end: int) -> None:
        for at in range(start, end):
            found = None if at in self._verbatim else _KEY_LINE.fullmatch(self._lines[at])
            if found and found[1].lower() in _KEYS and not self._is_wrong(at):
                say = self._wrong if self._lines[at].startswith(found[1].lower()) else self._warn
                say(at, f"`{found[1]}` comes after the task's text, so it is no key. Move it up to the heading.")

    def _is_wrong(self, at: int) -> bool:
        return any(at == line for line, _ in self._mistakes[-len(_KEYS) :])

    def _linked(self, read: list[TaskSpec | None]) -> list[TaskSpec]:
        """With each id in `after` spelt as its heading spells it."""
        ids = {task.id.lower(): task.id for task in read if task}
        tasks = []
        for task in filter(None, read):
            wanted = [each for each in task.after if each.lower() in ids or each.lower() not in ("and", "none", "-")]
            for unknown in (each for each in wanted if each.lower() not in ids):
                offer = did_you_mean(unknown, ids.values()) if len(self._mistakes) < _MISTAKES_SHOWN else ""
                self._wrong(self._line_of[task.id.lower(), "after"], f"there is no task {unknown}.{offer}")
            after = dict.fromkeys(ids[each.lower()] for each in wanted if each.lower() in ids)
            tasks.append(msgspec.structs.replace(task, after=list(after)))
        self._find_cycles(tasks)
        return tasks

    def _find_cycles(self, tasks: list[TaskSpec]) -> None:
        for _ in range(_MISTAKES_SHOWN):
            try:
                waves(tasks)
                return
            except graphlib.CycleError as error:
                cycle = error.args[1][::-1]
            at = self._line_of[cycle[0].lower(), "after"]
            self._wrong(at, f"these wait in a cycle, so take one out of an `after`: {' after '.join(cycle)}.")
            tasks = [msgspec.structs.replace(task, after=[]) if task.id in cycle else task for task in tasks]


def _is_unclosed(fence: str, lines: list[str]) -> bool:
    if fence:
        return len(lines) < 2 or not re.fullmatch(rf" {{0,3}}{fence}+\s*", lines[-1])
    return lines[0].startswith("<!--") and "-->" not in lines[-1]


def _value(key: str, text: str) -> object:
    if key == "after":
        return re.findall(r"[^\s,;`\"'\[\]]+", text)
    if code := re.fullmatch(r"`([^`]*)`", text):
        text = code[1]
    elif key != "check":
        text = text.strip("\"'")
    return _ANSWERS.get(text.lower(), text) if key in ("manual", "hold") else text
