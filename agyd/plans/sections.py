"""This module reads the brief or one task, and sorts its lines into keys and prose.

A line that begins with a key's name has one of three outcomes:

- It is read, if it has one meaning. Right under a heading, or typed as the manual shows, it is always a key.
  Elsewhere its value must show it: tasks follow `Depends on:`, and a command follows `Check:`.
- It is prose, if its value is plainly no value of that key, as in `Check: that the rows add up`.
- It is refused, with the form to use, if it could be either.
"""

import difflib
import re
import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

from agyd.plans import labels
from agyd.plans.fields import ALL_KEYS, OPTIONS, TASK_KEYS, Values, objection, value_of
from agyd.plans.findings import MOST_SHOWN, Findings
from agyd.plans.labels import LIST_MARK, Label, read_label, tidied, without_list_mark
from agyd.plans.model import Options, TaskSpec
from agyd.plans.references import Claim, TaskNames
from agyd.plans.typed_commands import command_in, holds_command, is_sentence, looks_like_command, reads_as_english
from agyd.text import did_you_mean

IF_PROSE = "If this is prose, reword its start."
OPTIONS_GO = 'options go at the top, between two `+++` lines, as in `gate = "pytest -q"`.'

_MOST_WRAPPED = 2000  # Lines. It is enough for an `after` that names every task on a line of its own.
_SHELL_FENCE = re.compile(r"\s*(```+|~~~+)\s*(sh|bash|shell|zsh|console|text)?\s*")
_GOES_ON = re.compile(r"(\\|&&|\|)$")
_CONTINUES = re.compile(r"--?[A-Za-z]|&&|\|\|? [^|]*$")
_PROSE_START = re.compile(r"[A-Z](?![A-Z_]*=)|![a-z]|[#>|<\[(*_]|---|[^\x00-\x7f]")
_NO_ENTRY = re.compile(r"\W*|# .*|[\"'][^:=]*|- \S+")  # A bracket, a comment, or an item of a list.
_LATER_SENTENCE = re.compile(r"(?:[.;,|\u00b7\u2013\u2014]| -) +(?=\S)| (?=[(\[])")


class Block(NamedTuple):
    """A code block, a block quote or a comment. No key is read from one."""

    end: int
    kind: str  # `fence`, `code_block`, `blockquote_open` or `comment`.


@dataclass
class Document:
    """Holds what the sections of one plan share. A line that has been read as a key is in `taken`."""

    lines: list[str]
    blocks: dict[int, Block]  # By their first lines.
    names: TaskNames
    findings: Findings
    taken: set[int] = field(default_factory=set)
    claims: list[Claim] = field(default_factory=list)

    def prose(self, start: int, end: int) -> str:
        kept = (self.lines[at] for at in range(start, end) if at not in self.taken)
        return re.sub(r"\A\s*\n", "", "\n".join(kept)).rstrip()


class _Entry(NamedTuple):
    """A labelled line, with the lines that its value goes on over."""

    label: Label
    key: str
    value: str
    at: int
    end: int
    is_verbatim: bool = False  # The value is a block of code.


class SectionReader:
    """Puts a section's keys in `values`. `id` is its task's, or None for the brief, whose keys are options."""

    def __init__(self, document: Document, values: Values, id: str | None, start: int, end: int) -> None:
        self._document = document
        self._lines = document.lines
        self._names = document.names
        self._refuse = document.findings.refuse
        self._values = values
        self._id = id
        self._start, self._end = start, end
        self._under_heading = id is not None  # Until the first line of prose.
        self._possible_commands: list[_Entry] = []

    def read(self) -> None:
        at = self._start
        while at < self._end:
            at = self._read_from(at)
        # Beside a real check or gate, a command in the text is advice to the author.
        if ("check" if self._id else "gate") not in self._values.line_of:
            for entry in self._possible_commands:
                self._refuse_form(entry)

    def _read_from(self, at: int) -> int:
        """Read the line, block or key that begins here, and return the number of the line after it."""
        if at in self._document.taken or not tidied(self._lines[at]):
            return at + 1
        if block := self._document.blocks.get(at):
            self._look_in_block(at, block)
            return block.end
        label = read_label(self._lines[at])
        if label and label.key:
            entry = self._entry(label, label.key, at)
            if self._read_entry(entry):
                self._document.taken.update(range(at, entry.end))
                return entry.end
        elif label and label.is_plain and label.separator == ":" and self._under_heading:
            self._refuse(at, f"a task has no key `{label.name}`. The keys are {', '.join(TASK_KEYS)}. {IF_PROSE}")
            return at + 1
        self._under_heading = False
        self.look_in_prose(self._lines[at], at)
        return at + 1

    def _line(self, at: int) -> str:
        return tidied(self._lines[at]) if at < self._end else ""

    def _is_key_line(self, at: int) -> bool:
        label = read_label(self._line(at))
        return bool(label and label.separator and label.key)

    def _entry(self, label: Label, key: str, at: int) -> _Entry:
        """Gather a value that is on the lines below its label, or that wraps."""
        if label.value in ("", "|", "|-", ">", ">-"):
            return self._entry_below(label, key, at)
        value, end = label.value, at + 1
        while (line := self._line(end).strip()) and not self._is_key_line(end) and end - at < _MOST_WRAPPED:
            if key == "after":
                line = without_list_mark(line)
                ids, unknown = self._names.listed_in(line)
                wraps = bool(ids and not unknown) or value.endswith((",", " and"))
            else:
                wraps = bool(value.count("`") % 2 or _GOES_ON.search(value) or _CONTINUES.match(line))
            if not wraps and not (value.startswith("[") and "]" not in value):
                break
            value = f"{value[:-1].rstrip()} {line}" if value.endswith(" \\") else f"{value} {line}"
            end += 1
        return _Entry(label, key, value, at, end)

    def _entry_below(self, label: Label, key: str, at: int) -> _Entry:
        first = next((each for each in range(at + 1, self._end) if self._line(each)), self._end)
        block = self._document.blocks.get(first)
        if block and block.kind == "fence":
            if not _SHELL_FENCE.fullmatch(self._lines[first]):
                return _Entry(label, key, "", at, at + 1)
            code = textwrap.dedent("\n".join(self._lines[first + 1 : block.end - 1])).strip()
            return _Entry(label, key, code.removeprefix("$ "), at, block.end, is_verbatim=True)
        end = first
        while self._line(end) and not self._is_key_line(end) and not re.match(r"#+ ", self._line(end)):
            end += 1
        lines = [self._line(each) for each in range(first, end)]
        if label.value:  # YAML's mark for a block of text.
            code = textwrap.dedent("\n".join(lines))
            code = code.replace("\n", " ") if label.value.startswith(">") else code
            return _Entry(label, key, code if all(line[0].isspace() for line in lines) else "", at, end, True)
        items = [without_list_mark(line) for line in lines]
        return _Entry(label, key, "\n".join(items), at, end if items else at + 1)

    def _read_entry(self, entry: _Entry) -> bool:
        """Read or refuse an entry. Return False if it is prose."""
        if entry.key == "after":
            return self._read_dependency(entry)
        if ALL_KEYS[entry.key] == "command":
            return self._read_command(entry)
        return self._read_setting(entry)

    def _is_own_key(self, entry: _Entry) -> bool:
        return entry.label.name in self._values.kinds

    def _must_be_key(self, entry: _Entry) -> bool:
        """Return whether its place or its form leaves no doubt that a key is meant, whatever its value."""
        label = entry.label
        if not label.separator:
            is_flag = TASK_KEYS.get(label.name) == "yes/no" and not self._lines[entry.at].startswith("#")
            return self._under_heading and (label.is_plain or is_flag) and not label.value
        if self._under_heading:
            return label.is_plain or self._is_own_key(entry)
        return label.is_plain and (self._is_own_key(entry) or label.name == "gate")

    def _read_dependency(self, entry: _Entry) -> bool:
        label, (ids, unknown) = entry.label, self._names.listed_in(entry.value)
        if label.name in labels.BLOCKS:
            if self._id and label.separator and not unknown:
                self._document.claims += [Claim(entry.at, id, self._id, True) for id in ids]
            return False
        is_list = not unknown and bool(ids or (label.separator and entry.value))
        if not self._id:
            return is_list and bool(ids) and self._refuse_form(entry)
        if is_list and label.name in ("after", *labels.DEPENDS_ON, *labels.NEEDS):
            self._values.extend(entry.at, "after", ids)
            if entry.value.endswith(","):
                self._refuse(entry.at, "`after` ends with a comma. Finish it, as in `after: a, b`.")
            return True
        if is_list:
            return self._refuse_form(entry)
        if label.name == "after" and not label.is_plain and self._follows_before(entry.at):
            return False
        is_meant = label.name in labels.DEPENDS_ON and (label.separator or len(unknown) == 1)
        if self._must_be_key(entry) or is_meant or self._lists_misspelt_task(entry, unknown):
            self._values.extend(entry.at, "after", ids)  # So that a cycle among the rest is named too.
            return self._refuse_unknown_task(entry, unknown)
        if label.separator or not label.value or label.name in labels.DEPENDS_ON:
            mentioned = self._names.mentioned_in(entry.value)
            self._document.claims += [Claim(entry.at, self._id, id, True) for id in mentioned]
        return False

    def _follows_before(self, at: int) -> bool:
        """Return whether this `After:` is the second half of a comparison."""
        above = map(read_label, self._lines[max(self._start, at - 12) : at])
        return any(label and label.name == "before" for label in above)

    def _lists_misspelt_task(self, entry: _Entry, unknown: list[str]) -> bool:
        if not 0 < len(unknown) <= 2 or (entry.label.value and not entry.label.separator and len(unknown) > 1):
            return False
        is_numbered = any(re.match(r"task-\d", word, re.I) for word in unknown)
        return is_numbered or any(difflib.get_close_matches(word[:80], self._names.ids, 1, 0.75) for word in unknown)

    def _refuse_unknown_task(self, entry: _Entry, unknown: list[str]) -> bool:
        form = "Write `after: a, b`, with only the ids of tasks."
        if not unknown:
            self._refuse(entry.at, f"`after` names no task. {form}")
        elif re.fullmatch(r"\(.+\)", unknown[0]):
            self._refuse(entry.at, f"the task {unknown[0][1:-1]} is named only in a remark. {form}")
        else:
            is_shown = len(self._document.findings.mistakes) < MOST_SHOWN
            offer = did_you_mean(unknown[0], self._names.ids) if is_shown else ""
            self._refuse(entry.at, f"there is no task {unknown[0]}.{offer} {form} {IF_PROSE}")
        return True

    def _read_command(self, entry: _Entry) -> bool:
        label = entry.label
        is_marked = bool(label.separator or not label.value)
        is_command = looks_like_command(entry.value) or (entry.is_verbatim and self._is_own_key(entry))
        if self._is_own_key(entry) and (self._must_be_key(entry) or (is_marked and is_command)):
            self._set_command(entry)
            return True
        is_code = bool(re.fullmatch(r"`[^`]+`\.?", entry.value))
        if not is_marked:  # As in `check make test`, where the colon is forgotten, or `Verify with `make test``.
            if is_command and (is_code or label.is_plain) and label.name not in (*labels.RUNS, "test"):
                self._possible_commands.append(entry)
            return False
        names_a_key = label.name == entry.key
        may_be_command = is_code or (bool(entry.label.value) and not reads_as_english(entry.value))
        if self._must_be_key(entry) or (self._under_heading and is_command):
            return self._refuse_form(entry)
        if names_a_key and (is_command or (entry.key != "setup" and may_be_command)):
            return self._refuse_form(entry)
        if holds_command(entry.value) and label.name not in labels.RUNS and label.name != "setup":
            self._possible_commands.append(entry)
        elif label.name in ("check", "gate") and label.separator:
            self._document.findings.warn(entry.at, f"this `{label.name}` gives no command, so it is only prose.")
        return False

    def _set_command(self, entry: _Entry) -> None:
        if entry.value.lower().rstrip(".") in ("none", "n/a", "-", "\u2014"):
            return
        try:
            command = self._command_of(entry)
        except ValueError as error:
            form = f"Write {entry.key}: `COMMAND`, with the whole command in one code span, and then a blank line."
            self._refuse(entry.at, f"this `{entry.key}` {error}. {form} {IF_PROSE}")
            self._values.line_of.setdefault(entry.key, entry.at)
        else:
            self._values.set(entry.at, entry.key, command)

    def _command_of(self, entry: _Entry) -> str:
        if not entry.value:
            raise ValueError("has no command")
        if entry.is_verbatim:
            if re.search(r"^\$ ", entry.value, re.M):
                raise ValueError("has the prompts of a terminal")
            return entry.value
        if "\n" in entry.value:
            raise ValueError("has several lines, which may be one command or many")
        if entry.value.endswith("\\") or "\\ " in entry.value.replace(entry.label.value.rstrip("\\"), ""):
            raise ValueError("ends a line with a backslash")
        if self._may_go_on(entry):
            raise ValueError("may go on in the next line")
        return command_in(entry.value, is_toml=entry.label.separator == "=")

    def _may_go_on(self, entry: _Entry) -> bool:
        """Return whether the line below a command could be more of it, and not the start of the text."""
        line = self._line(entry.end)
        if not line or self._is_key_line(entry.end):
            return False
        if (block := self._document.blocks.get(entry.end)) and block.kind != "code_block":
            return False
        if item := LIST_MARK.match(line):
            return looks_like_command(line[item.end() :])
        if entry.value.rstrip(".").endswith("`"):
            return looks_like_command(line.strip().removeprefix("and "))
        label = read_label(line)
        if re.fullmatch(r"\w\S*[\w/]", line):  # One word, such as a path.
            return True
        return not _PROSE_START.match(line) and not (label and label.separator == ":" and label.is_plain)

    def _read_setting(self, entry: _Entry) -> bool:
        """Read a key that is neither a command nor a dependency."""
        label, key = entry.label, entry.key
        record = self._values.record if key in self._values.kinds else TaskSpec if key in TASK_KEYS else Options
        kind = ALL_KEYS[key]
        value = value_of(entry.value, kind)
        if self._must_be_key(entry):
            may_be_prose = is_sentence(entry.value) or "\n" in entry.value or not self._under_heading
            is_doubtful = kind == "text" and may_be_prose
            if not self._is_own_key(entry) or is_doubtful or not entry.value or entry.value.endswith(","):
                return self._refuse_form(entry)
        else:
            words = value if kind == "list" else [str(value)]
            is_terse = bool(entry.value) and not any(" " in word for word in words)
            is_marked = label.separator or (not label.value and kind == "list")
            if not is_marked or not is_terse or objection(record, key, value):
                return False
            if not self._is_own_key(entry) or kind == "text":
                return (label.name == key or key == "protect" or self._under_heading) and self._refuse_form(entry)
        self._values.set(entry.at, key, value)
        return True

    def _refuse_form(self, entry: _Entry) -> bool:
        """Refuse an entry that may be a key, but has the wrong name, form or place. Return True, as it is no prose."""
        key = entry.key
        if key in TASK_KEYS and self._id:
            offer = "" if entry.label.name == key else f"Did you mean `{key}`? "
            value = {"after": "a, b", "check": "COMMAND"}.get(key, "VALUE")
            remedy = f"{offer}Write `{key}: {value}` on one line, right under the task's heading."
        elif key in OPTIONS:
            remedy = f"The plan's {OPTIONS_GO}" + " One task's own command is its `check:`." * (key == "gate")
        else:
            remedy = f"`{key}:` goes under a task's `## id: title` heading, and the plan's {OPTIONS_GO}"
        self._refuse(entry.at, f"`{entry.label.name.replace('_', ' ')}` is not read here. {remedy} {IF_PROSE}")
        return True

    def _look_in_block(self, at: int, block: Block) -> None:
        """Refuse a code block or a quote that holds only keys. With anything else in it, it is an example."""
        if block.kind == "comment":
            return
        lines = self._lines[at + 1 : block.end - 1] if block.kind == "fence" else self._lines[at : block.end]
        is_flat = not any(line[:1].isspace() for line in lines)
        lines = [line.lstrip("> \t") for line in lines]
        found = [read_label(line) for line in lines if not _NO_ENTRY.fullmatch(line)]
        keys = [label.key if label and label.separator else None for label in found]
        names = {label.name for label in found if label}
        is_placed_as_keys = self._under_heading and block.kind == "fence" and all(found) and is_flat
        if (all(keys) or is_placed_as_keys) and names & {"gate", "protect", "check", "after", *labels.DEPENDS_ON}:
            place = "Put a task's keys right under its heading, as plain lines. The plan's"
            self._refuse(at, f"keys are not read in a code block or a quote. {place} {OPTIONS_GO}")
        self._under_heading = False

    def look_in_prose(self, line: str, at: int) -> None:
        """Refuse a key in the middle of a line or in a table, and note what the line says of the tasks' order."""
        self._document.claims += self._names.claims_in(line, at, self._id)
        if not self._id and re.search(r"\bgate\b", line, re.I) and holds_command(line):
            self._possible_commands.append(_Entry(Label("gate", "", line, False), "gate", line, at, at + 1))
        if line.lstrip().startswith("|"):
            self._look_in_table_row(line, at)
        for boundary in list(_LATER_SENTENCE.finditer(line))[:50]:
            label = read_label(line[boundary.end() :][:2000])
            if not label or line.count("`", 0, boundary.end()) % 2:
                continue
            if label.key == "after" and self._id and label.name not in labels.BLOCKS:
                ids, unknown = self._names.listed_in(label.value)
                is_firm = bool(label.separator) or (not unknown and boundary[0] == " ")
                self._document.claims += [Claim(at, self._id, id, True) for id in ids if is_firm]
            elif label.name in ("check", "gate", "verify") and label.separator and looks_like_command(label.value):
                self._possible_commands.append(_Entry(label, label.key or "", label.value, at, at + 1))

    def _look_in_table_row(self, line: str, at: int) -> None:
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        found = [label for cell in cells if (label := read_label(cell)) and not label.value]
        names = {label.name for label in found}
        if "before" in names:
            return
        nearby_cells = re.sub(r" *\| *", "\n", line + self._line(at + 2))
        for label in found:
            if label.name in ("check", "gate") and holds_command(nearby_cells):
                self._possible_commands.append(_Entry(label, label.name, "", at, at + 1))
            elif label.key == "after" and label.name not in labels.BLOCKS:
                self._claim_column(cells, at, label)

    def _claim_column(self, cells: list[str], at: int, label: Label) -> None:
        """Note the dependencies that a table gives beside or below a cell such as `Depends on`."""
        column = next(n for n, cell in enumerate(cells) if read_label(cell) == label)
        rows = [(at, self._id, " ".join(cells[column + 1 : column + 2]))]
        is_header = re.fullmatch(r"[-|: ]+", self._line(at + 1))
        for below in range(at + 2, self._end) if is_header else ():
            if not self._line(below).lstrip().startswith("|"):
                break
            row = self._line(below).strip().strip("|").split("|")
            waiters = self._names.listed_in(row[0])[0] if column else []
            rows.append((below, waiters[0] if waiters else self._id, " ".join(row[column : column + 1])))
        for line, waiter, text in rows:
            if waiter:
                self._document.claims += [Claim(line, waiter, id, True) for id in self._names.listed_in(text)[0]]
