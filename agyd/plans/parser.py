"""This module reads a plan's Markdown, or names all its mistakes. It runs nothing but bash's check of syntax."""

import graphlib
import re
from typing import NamedTuple

from msgspec.structs import replace

from agyd.core.settings import convert_table
from agyd.plans.criteria import MOST_CRITERIA, criteria_in
from agyd.plans.fields import OPTIONS, Values
from agyd.plans.findings import MOST_SHOWN, Findings
from agyd.plans.labels import with_plain_spaces
from agyd.plans.markdown import block_tokens, opens_comment
from agyd.plans.model import Options, Plan, TaskSpec, ancestors, waves
from agyd.plans.option_blocks import names_in, read_block
from agyd.plans.references import NUMBERED, Claim, TaskNames
from agyd.plans.sections import OPTIONS_GO, Block, Document, SectionReader
from agyd.plans.typed_commands import looks_like_command
from agyd.protocol.base import MAX_MESSAGE_BYTES
from agyd.protocol.errors import BadInput
from agyd.text import one_line

MAX_TASKS = 2000
_MAX_ID = 60
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*(\.(?!lock$)[A-Za-z0-9_-]+)*")
_HEADING = re.compile(r"[`*]*([^:\uff1a`*]+)[`*]*\s?[:\uff1a](?:\*\*)?(.*)")
_NUMBERED_HEADING = re.compile(
    rf"\**({'|'.join(NUMBERED)})\s#?(\d\w*(?:\.\w+)*)\**(?:\s?[:.)]\**|\s[-\u2013\u2014]|$)(.*)", re.I
)
_OPTIONS_FENCE = re.compile(r"\s*(```+|~~~+)\s*(toml|ya?ml|ini|text)?\s*", re.I)


class _Heading(NamedTuple):
    at: int
    text: str


class _Section(NamedTuple):
    """A task's lines, from its heading up to the next."""

    id: str
    title: str
    at: int
    end: int


def parse(text: str, source: str = "the plan") -> Plan:
    """Read a plan, which messages call `source`. Raise `BadInput` with a line for each mistake."""
    if len(text.encode()) > MAX_MESSAGE_BYTES:
        raise BadInput(f"{source} is over the limit of 1 MiB. Split it, or move its details to files that it names.")
    return _Reader(text, source).read()


class _Reader:
    """Finds a plan's options and tasks, has `SectionReader` read each, and checks that they fit together."""

    def __init__(self, text: str, source: str) -> None:
        lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        self._lines = [with_plain_spaces(line) if line.startswith("#") else line for line in lines]
        self._findings = Findings(source)
        self._refuse = self._findings.refuse
        self._options = Values(Options, self._findings)
        self._blocks: dict[int, Block] = {}
        self._after_line: dict[str, int] = {}

    def read(self) -> Plan:
        self._take_front_matter()
        headings = self._find_blocks_and_headings()
        self._take_later_options(headings[0].at if headings else len(self._lines))
        headings = [heading for heading in headings if self._lines[heading.at]]
        if len(headings) > MAX_TASKS:
            raise BadInput(f"{self._findings.source} has over {MAX_TASKS:,} tasks, which is the limit. Split it.")
        self._find_hidden_tasks(headings)
        brief_end = headings[0].at if headings else len(self._lines)
        sections = self._sections(headings)
        document = Document(self._lines, self._blocks, TaskNames(each.id for each in sections), self._findings)
        SectionReader(document, self._options, None, 0, brief_end).read()
        tasks = [self._task(document, section) for section in sections]
        self._find_cycles(tasks)
        self._find_waiting_fixes(tasks)
        self._find_order_in_prose(document.claims, tasks)
        if not tasks and not self._findings.mistakes:
            self._refuse(0, "there is no task. Begin each with a heading such as `## lexer: Tokenise the file`.")
        self._findings.raise_mistakes()
        # Only now, since a gate or a check that was refused would be missed here too.
        options = convert_table(self._options.given, Options)
        brief = document.prose(0, brief_end)
        self._find_unverified(options, tasks, sections)
        self._find_missing_criteria(len(criteria_in(brief)), tasks, sections)
        self._findings.raise_mistakes()
        return Plan(options, brief, tasks, self._findings.warnings)

    def _take_options(self, start: int, end: int) -> None:
        """Read the options between these two lines. They are left blank, so that the rest keep their numbers."""
        inside = self._lines[start + 1 : end]
        unfenced = ["" if line.strip() in ("+++", "---") else with_plain_spaces(line) for line in inside]
        read_block(unfenced, start + 1, self._options, self._findings)
        self._lines[start : end + 1] = [""] * (end + 1 - start)

    def _next_line_of(self, mark: str, after: int) -> int | None:
        return next((at for at in range(after + 1, len(self._lines)) if self._lines[at].strip() == mark), None)

    def _take_front_matter(self) -> None:
        lines = self._lines
        start = next((at for at, line in enumerate(lines) if line.strip() and not line.startswith("# ")), 0)
        mark = lines[start].strip()
        end = self._next_line_of(mark, start)
        if mark == "+++" and end is None:
            source = self._findings.source
            raise BadInput(f"{source}:{start + 1}: this `+++` is never closed. Put another after the options.")
        if mark not in ("+++", "---") or end is None:
            return
        names = names_in(lines[start + 1 : end])
        holds_tasks = any(re.match(r"## [\w .-]+:", line) for line in lines[start:end])
        has_options = not OPTIONS.keys().isdisjoint(names) or (start == 0 and bool(names_in(lines[1:2])))
        if mark == "+++" or (has_options and not holds_tasks):  # Otherwise `---` is a rule across the page.
            self._take_options(start, end)

    def _take_later_options(self, brief_end: int) -> None:
        """Read options between `+++` lines anywhere, and those of a code fence in the brief."""
        for at in self._outside_blocks():
            if self._lines[at].strip() != "+++":
                continue
            if (end := self._next_line_of("+++", at)) is None:
                self._refuse(at, f"this `+++` is never closed. The plan's {OPTIONS_GO}")
            else:
                self._take_options(at, end)
        for at, block in self._blocks.items():
            if at < brief_end and block.kind == "fence" and _OPTIONS_FENCE.fullmatch(self._lines[at]):
                names = names_in(self._lines[at + 1 : block.end - 1])
                gives_the_gate = "gate" in names and "gate" not in self._options.line_of
                only_options = bool(names) and all(name in OPTIONS for name in names)
                # Beside other options, a fence that gives no gate may well be an example.
                if gives_the_gate or (only_options and not self._options.line_of):
                    self._take_options(at, block.end - 1)

    def _outside_blocks(self) -> list[int]:
        inside = {at for start, block in self._blocks.items() for at in range(start, block.end)}
        return [at for at in range(len(self._lines)) if at not in inside]

    def _find_blocks_and_headings(self) -> list[_Heading]:
        tokens = block_tokens("\n".join(self._lines) + "\n")
        headings: list[_Heading] = []
        for n, token in enumerate(tokens):
            start, end = token.map or (0, 0)
            is_comment = opens_comment(token)
            if is_comment or token.type in ("fence", "code_block", "blockquote_open"):
                if token.type == "blockquote_open":  # Markdown lets a quote swallow the plain lines below it.
                    end = next((at for at in range(start + 1, end) if ">" not in self._lines[at][:8]), end)
                self._blocks.setdefault(start, Block(end, "comment" if is_comment else token.type))
                can_hide = token.level == 0 and (is_comment or token.type == "fence")
                if can_hide and _is_unclosed(token.markup, self._lines[start:end]):
                    self._refuse(start, "this code fence or comment is never closed, so it hides the rest. Close it.")
            elif token.type == "heading_open" and token.tag == "h2" and token.level == 0:
                text = tokens[n + 1].content
                if headings or _HEADING.fullmatch(text) or _NUMBERED_HEADING.fullmatch(text) or ":" in text:
                    headings.append(_Heading(start, text))
                else:
                    warning = f"`## {one_line(text, 40)}` has no id, so it is part of the brief and no task."
                    self._findings.warn(start, warning)
        return headings

    def _find_hidden_tasks(self, headings: list[_Heading]) -> None:
        """Refuse a line that was meant to begin a task, but that Markdown takes for something else."""
        found = {heading.at for heading in headings}
        first = min(found, default=len(self._lines))
        for at in self._outside_blocks():
            line, below = self._lines[at], "".join(self._lines[at + 1 : at + 2])
            if at in found:
                continue
            if re.match(r"##\s?(Task )?[\w.-]+:", line):
                self._refuse(at, "this is not read as a heading. Put a blank line before it, and a space after `##`.")
            elif (
                (at < first and re.match(r"#{3,6} Task \d", line))
                or (at > first and re.match(r"# (Task \d|[\w.-]+:)", line))
                or (re.match(r"(Task \d+|[a-z][\w.-]*): ", line) and re.fullmatch(r"-{4,}|={3,}", below.strip()))
            ):
                self._refuse(at, "this heading begins no task. Write it as `## id: title`, with two `#`.")

    def _sections(self, headings: list[_Heading]) -> list[_Section]:
        sections: dict[str, _Section] = {}
        ends = [*(heading.at for heading in headings), len(self._lines)][1:]
        for (at, text), end in zip(headings, ends, strict=True):
            if numbered := _NUMBERED_HEADING.fullmatch(text):
                id, title = f"{numbered[1].lower()}-{numbered[2]}", numbered[3].strip()
            elif named := _HEADING.fullmatch(text):
                id, title = named[1].strip(), named[2].strip()
            else:
                self._refuse(at, "this heading has no id. Write a task as `## id: title`, and a part of one as `###`.")
                continue
            title = title.removesuffix("**") if title.count("**") == 1 else title
            if len(id) > _MAX_ID or not _ID.fullmatch(id):
                self._refuse(at, f"{id[:80]!r} cannot be an id. Use up to {_MAX_ID} letters, digits, '-', '_', '.'.")
            elif first := sections.get(id.lower()):
                self._refuse(at, f"the id {id} is already used on line {first.at + 1}. Rename one of them.")
            elif id.lower() in ("gate", "check") and looks_like_command(title):
                self._refuse(at, f"this heading would begin a task. A `check:` is a plain line, and {OPTIONS_GO}")
            else:
                sections[id.lower()] = _Section(id, title or id, at, end)
        return list(sections.values())

    def _task(self, document: Document, section: _Section) -> TaskSpec:
        keys = Values(TaskSpec, self._findings)
        reader = SectionReader(document, keys, section.id, section.at + 1, section.end)
        reader.look_in_prose(section.title, section.at)
        reader.read()
        self._after_line[section.id] = keys.line_of.get("after", section.at)
        body = document.prose(section.at + 1, section.end)
        return convert_table({**keys.given, "id": section.id, "title": section.title, "body": body}, TaskSpec)

    def _find_cycles(self, tasks: list[TaskSpec]) -> None:
        for _ in range(MOST_SHOWN):
            try:
                waves(tasks)
                return
            except graphlib.CycleError as error:
                cycle = error.args[1][::-1]
            at = self._after_line[cycle[0]]
            self._refuse(at, f"these wait in a cycle, so take one out of an `after`: {' after '.join(cycle)}.")
            tasks = [replace(task, after=[]) if task.id in cycle else task for task in tasks]

    def _find_waiting_fixes(self, tasks: list[TaskSpec]) -> None:
        fixes = {task.id: task for task in tasks if task.fixes_gate}
        for id, task in fixes.items():
            if other := next((each for each in task.after if each not in fixes), None):
                why = f"{other} waits for {id}, which has `fixes_gate`. Take it out of this `after`."
                self._refuse(self._after_line[id], why)

    def _find_order_in_prose(self, claims: list[Claim], tasks: list[TaskSpec]) -> None:
        """Name prose that puts two tasks in an order, if the board would run them side by side."""
        if not claims or self._findings.mistakes:
            return
        earlier = ancestors(tasks)
        for at, waiter, awaited, is_firm in claims:
            if awaited not in earlier[waiter] and waiter not in earlier[awaited]:
                say = self._refuse if is_firm else self._findings.warn
                remedy = f"If it should, write `after: {awaited}` under its heading. If not, reword this."
                say(at, f"this is prose, so {waiter} would not wait for {awaited}. {remedy}")

    def _find_unverified(self, options: Options, tasks: list[TaskSpec], sections: list[_Section]) -> None:
        for task, section in zip(tasks, sections, strict=True):
            if not (options.gate or task.check or task.manual):
                self._refuse(
                    section.at,
                    f"nothing would verify {task.id}. Give it a `check: COMMAND`, or give the plan a gate, as "
                    '`gate = "pytest -q"` between two `+++` lines at the top. `gate = "true"` lets any change land.',
                )

    def _find_missing_criteria(self, count: int, tasks: list[TaskSpec], sections: list[_Section]) -> None:
        form = "List them before the first task, numbered from 1, below a heading `### Criteria`."
        if (at := self._options.line_of.get("accept")) is not None and not 0 < count <= MOST_CRITERIA:
            self._refuse(at, f"`accept` needs from 1 to {MOST_CRITERIA} criteria, and the plan has {count}. {form}")
        for task, section in zip(tasks, sections, strict=True):
            if (highest := max(task.meets, default=0)) > count:
                self._refuse(section.at, f"{task.id} meets criterion {highest}, and the plan has {count}. {form}")


def _is_unclosed(fence: str, lines: list[str]) -> bool:
    if fence:
        return len(lines) < 2 or not re.fullmatch(rf" {{0,3}}{fence}+\s*", lines[-1])
    return "-->" not in lines[-1]
