"""The title and the body of a board's pull request.

Much of it is agents' text, which anyone may be able to read. So that text names no path of this machine, and can
neither mention a person, nor close an issue, nor load an image.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from agyd.board.model import replies
from agyd.board.model.task import Task
from agyd.plans.markdown import lines_of
from agyd.plans.model import Plan
from agyd.protocol.board import Board, BoardTask
from agyd.text import backticks_around, clip, one_line, plural, printable

_BEGIN, _END = "<!-- agyd writes from here -->", "<!-- agyd writes up to here -->"
_MOST_BYTES = 50_000  # GitHub takes 65,536 characters, and people may add some.
_ROWS = 60
_REPORT_BYTES = 2000
_CLOSES = re.compile(r"closes:? (#\d{1,9}(?:(?:, | and |, and )#\d{1,9})*)\.?", re.IGNORECASE)
_PATH = re.compile(
    r"(?:file://|(?<=\s-\w)|(?<![\w./~…}-])(?!//))"  # A path may be joined to an option, as in `-I/opt/include`.
    r"(~?/[^\s`'\"()<>\[\]|:,;]*[^\s`'\"()<>\[\]|:,;.])"
)
_CODE_OR_LINK = re.compile(r"`([^`]+)`|([^\s`]*(?:[@#]\w|!\d|GH-\d|://|www\.)[^\s`]*)", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#]")


def within(old_body: str, report: str) -> str:
    """Return a body with this report in place of the last one. What people have written around that is kept."""
    before, _, rest = old_body.partition(_BEGIN)
    gap = "\n\n" if before and not rest else ""
    return f"{before}{gap}{_BEGIN}\n\n{report}\n\n{_END}{rest.partition(_END)[2]}"


def closed_issues(plan: Plan, tasks: Iterable[Task], included: Collection[str], *, criteria_are_met: bool) -> list[int]:
    """Return the issues that lines such as `Closes #12` name, and for which all of these tasks are `included`.

    In a task, such a line speaks of that task. In the brief, it speaks of the whole plan.
    """
    planned = [task for task in tasks if not (task.removed or task.added)]
    is_done: defaultdict[int, list[bool]] = defaultdict(list)
    for task in planned:
        for number in _issues_in(task.spec.body):
            is_done[number].append(task.id in included)
    for number in _issues_in(plan.brief):
        is_done[number] += [criteria_are_met, *(task.id in included for task in planned)]
    return sorted(number for number, parts in is_done.items() if all(parts))


def _issues_in(text: str) -> list[int]:
    found = (_CLOSES.fullmatch(line.text.strip()) for line in lines_of(text) if not line.is_code)
    return [int(number) for each in found if each for number in re.findall(r"\d+", each[1])]


class Report:
    """Writes a board's report on some of its tasks as Markdown.

    `roots` are this machine's copies of the project. `taken_off` are the tasks whose commits someone has removed.
    """

    def __init__(
        self, board: Board, plan: Plan, tasks: Mapping[str, Task], roots: Sequence[str], taken_off: Collection[str]
    ) -> None:
        self._board = board = replace(board, tasks=[each for each in board.tasks if each.id in tasks])
        self._plan = plan
        self._tasks = tasks
        self._taken_off = taken_off
        self._included = {id for id, task in tasks.items() if task.is_on_branch and id not in taken_off}
        self._landed = [each for each in board.tasks if each.id in self._included]
        known = "|".join(re.escape(each) for each in sorted(roots, key=len, reverse=True) if each.strip("/"))
        self._roots = re.compile(rf"(?:file://)?(?:{known})(?:/(?:tasks|gates|reviews)/[\w.-]+)?(/|(?![\w-]))")

    def title(self) -> str:
        """Return the plan's heading or, if it has none, the titles of the first tasks."""
        heading = re.match(r"\s*# +(.+)", self._plan.brief)
        titles = [each.title for each in self._landed if not each.added]
        more = f", and {plural(len(titles) - 2, 'more task')}" if len(titles) > 2 and not heading else ""
        words = heading[1] if heading else "; ".join(titles[:2]) or self._board.name
        return one_line(re.sub(r"(?<=[#@!])(?=\w)", " ", self.without_paths(words)), 200) + more

    def text(self) -> str:
        """Return the report. Whatever does not fit is left off its end, where the authors' own reports are."""
        kept, size = [], 0
        for part in filter(None, self._parts()):
            if (size := size + len(part.encode()) + 2) > _MOST_BYTES:
                kept.append("The rest does not fit here. The commits' messages have the authors' reports.")
                break
            kept.append(part)
        return "\n\n".join(kept)

    def without_paths(self, text: str) -> str:
        """Make each path in the project relative, and leave of any other only its last name."""

        def shortened(found: re.Match[str]) -> str:
            top, _, rest = found[1].removeprefix("/").partition("/")
            is_local = top == "~" or (rest and top != "dev" and os.path.isdir(f"/{top}"))
            return f"…/{os.path.basename(found[1].rstrip('/'))}" if is_local else found[0]

        return _PATH.sub(shortened, self._roots.sub(lambda found: "" if found[1] else ".", text))

    def _parts(self) -> Iterator[str]:
        board, gate = self._board, self._plan.options.gate
        passed = f" {board.tip[:10]} passed the gate {_code(self._line(gate))}." if gate else ""
        tally = f"{len(self._landed):,} of {plural(len(board.tasks), 'task')}"
        yield f"Coding agents wrote this on an agyd board, where {tally} landed.{passed}"
        are_met = not self._taken_off and all(each.verdict == "met" for each in board.criteria)
        issues = closed_issues(self._plan, self._tasks.values(), self._included, criteria_are_met=are_met)
        yield "\n".join(f"Closes #{number}" for number in issues)
        yield _table(
            "Tasks", ("Task", "Commits", "Proof", "Tests", "Lines"), [self._row(each) for each in self._landed]
        )
        criteria = [(self._safe(each.text), each.verdict, self._safe(each.evidence)) for each in board.criteria]
        yield _table("Criteria", ("Criterion", "Verdict", "Evidence"), criteria)
        flagged = sorted(self._landed, key=lambda each: -each.attention)
        looks = [(self._safe(each.id), self._safe(warning)) for each in flagged for warning in self._warnings(each)]
        yield _table("Worth a look", ("Task", "Why"), looks)
        missing = [each for each in board.tasks if each.id not in self._included]
        left = [(self._name(each), each.state, self._why_missing(each)) for each in missing]
        yield _table("Not included", ("Task", "State", "Why"), left)
        yield from map(self._details, self._landed)

    def _why_missing(self, task: BoardTask) -> str:
        return "its commit was taken off the branch" if task.id in self._taken_off else self._safe(task.reason)

    def _warnings(self, task: BoardTask) -> list[str]:
        revision = [f"its revision is {task.state}: {task.reason}".rstrip(": ")] if task.state != "landed" else []
        return [*revision, *task.warnings]

    def _row(self, task: BoardTask) -> tuple[str, ...]:
        tests = f"{task.tests.passed:,} passed, {task.tests.skipped:,} skipped" if task.tests else ""
        lines = f"+{task.diffstat.added:,} -{task.diffstat.removed:,}" if task.diffstat else ""
        return self._name(task), " ".join(each[:10] for each in task.commits), task.proof or "", tests, lines

    def _details(self, described: BoardTask) -> str:
        task = self._tasks[described.id]
        check = f"It passed its check {_code(self._line(task.spec.check))}.\n\n" if task.spec.check else ""
        report = replies.subject_and_body(task.description or task.report)[1]
        report = _inert(clip(printable(self.without_paths(report)), _REPORT_BYTES))
        fence = backticks_around(report, 3)
        said = f"Its author reported:\n\n{fence}text\n{report}\n{fence}\n\n" if report else ""
        return f"<details><summary>{task.id}</summary>\n\n{check}{said}</details>" if check or said else ""

    def _name(self, task: BoardTask) -> str:
        return self._safe(f"{task.id}: {task.title}") + (" (added by the board)" if task.added else "")

    def _line(self, text: str) -> str:
        return _inert(one_line(self.without_paths(text), 400))

    def _safe(self, text: str) -> str:
        """Return the text as one cell of a table, in which nothing but code is markup."""
        pieces = _CODE_OR_LINK.split(self._line(text))
        plain = (_MARKUP.sub(r"\\\g<0>", each) for each in pieces[::3])
        code = (_code(span or link).replace("|", "\\|") for span, link in zip(pieces[1::3], pieces[2::3], strict=True))
        return re.sub("``", "` `", "".join(words + next(code, "") for words in plain))


def _inert(text: str) -> str:
    """Remove what would count even inside code: agyd's own marks, and keywords in a squash merge's message."""
    return replies.closing_no_issue(text.replace("<!-- agyd", "<!--"))


def _code(text: str) -> str:
    marks = backticks_around(text, 1)
    return f"{marks} {text} {marks}" if "`" in text else f"`{text}`"


def _table(heading: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows[:_ROWS])]
    more = [f"\nAnd {len(rows) - _ROWS:,} more."] if len(rows) > _ROWS else []
    return "\n".join([f"### {heading}\n", *lines, *more]) if rows else ""
