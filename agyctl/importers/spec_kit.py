"""Reads Spec Kit's tasks.md. A step may be a test that is meant to fail, so a whole phase is one task."""

import dataclasses
import itertools
import re
from pathlib import Path

from agyctl.importers.story_order import PhaseNames, StoryOrder, names_in, read_order
from agyd.git.runner import root_of
from agyd.plans.markdown import Line, lines_of, open_boxes_note, text_of
from agyd.plans.task_list import Task, TaskList, paragraphs, titled

_STEP = re.compile(r"(?:\[[^]]*]\s*)*[*`]*T(\d{1,9})[\w-]*[*`:]*\s*(?:\[[^]]*]\s*)*(.*)", re.I)
_PHASE = re.compile(r"\W*Phase\s+([\w.]*\w)\W*(.*)", re.I)
_STORY = re.compile(r"user\s+stor|\bUS ?\d", re.I)
_TESTS_FIRST = re.compile(r"\btests?[ -]first\b|\bTDD\b|\bfailing tests\b", re.I)
_ONLY_LOOKS = re.compile(r"(run|verify|validate|confirm|check)\b", re.I)
_DEPENDS = re.compile(r"depends\s+on\b([^)]*)", re.I)
_RANGE = re.compile(r"\bT(\d{1,9})\w*(?:\s*(?:[-\u2013]|\.\.|to)\s*T?(\d{1,9}))?", re.I)


@dataclasses.dataclass
class _Phase:
    """Holds a section of steps, or several that have been joined."""

    id: str
    title: str
    lines: list[Line]  # Without the steps that are done.
    is_story: bool
    names: set[str]  # What the closing section may call it.

    @property
    def steps(self) -> list[str]:
        return [line.box.text for line in self.lines if line.box]

    @property
    def numbers(self) -> set[int]:
        return {int(found[1]) for step in self.steps if (found := _STEP.match(step))}

    def take(self, later: "_Phase") -> None:
        self.names |= later.names
        self.lines += [Line(""), Line(f"### Then: {later.title}"), *later.lines]
        self.title, self.is_story = f"{self.title}; {later.title}", self.is_story and later.is_story


def recognises(lines: list[Line]) -> bool:
    return any(line.box and _STEP.match(line.box.text) for line in lines)


def read(text: str, path: Path) -> TaskList:
    lines = lines_of(text)
    phases, outside = _phases(lines)
    groups = _grouped([each for each in phases if each.steps])
    order = read_order(lines, [PhaseNames(each.id, each.names, each.is_story) for each in groups])
    tasks = [Task(each.id, each.title, text_of(each.lines), _after(each, groups, order)) for each in groups]
    finished = [Task(each.id, each.title, done=True) for each in phases if not each.steps]
    notes = [*_unknown_steps(lines), *open_boxes_note(outside, "They are left out.")]
    pairs = [later for earlier, later in itertools.pairwise(groups) if earlier.is_story and later.is_story]
    if unstated := [each.id for each in pairs if not order.is_known(each.id)]:
        notes.append(f"With no order that could be read, these wait for all before them: {', '.join(unstated)}.")
    return TaskList([*tasks, *finished], _brief(lines, path), notes=notes)


def _phases(lines: list[Line]) -> tuple[list[_Phase], dict[int, Line]]:
    """Return the phases, and the other lines by their numbers. A phase is called one, or has numbered steps."""
    sections = [[Line("")]]
    for line in lines:
        if line.level in (1, 2) or (_PHASE.match(line.heading) and not _PHASE.match(sections[-1][0].heading)):
            sections.append([])
        sections[-1].append(line)
    phases: list[_Phase] = []
    outside: dict[int, Line] = {}
    start = -1  # The first section begins with a line that is not the file's.
    for heading, *body in sections:
        named = _PHASE.match(heading.heading)
        if recognises(body) or (named and any(line.box for line in body)):
            id = f"phase-{named[1]}" if named else f"part-{len(phases) + 1}"
            title = (named and named[2]) or heading.heading or "Tasks"
            is_story = bool(_STORY.search(title))
            phases.append(_Phase(id, title, _without_done(body), is_story, _names_of(heading, body)))
        else:
            outside.update(enumerate(body, start + 1))
        start += 1 + len(body)
    return phases, outside


def _names_of(heading: Line, body: list[Line]) -> set[str]:
    steps = [found for line in body if line.box and (found := _STEP.match(line.box.text))]
    return names_in(heading.heading.replace(" - ", ": ")) | {f"step {int(step[1])}" for step in steps}


def _without_done(lines: list[Line]) -> list[Line]:
    kept, skipping = [], False
    for line in lines:
        if line.box:
            skipping = line.box.ticked
        elif line.text[:1].strip():
            skipping = False
        if not (skipping and line.text.strip()):
            kept.append(line)
    return kept


def _grouped(phases: list[_Phase]) -> list[_Phase]:
    """Join failing tests with all that makes them pass, and steps that change nothing with the phase before."""
    groups: list[_Phase] = []
    tests_fail = False
    for phase in phases:
        tests_fail = tests_fail and not phase.is_story and "polish" not in phase.title.lower()
        texts = [found[2] if (found := _STEP.match(step)) else step for step in phase.steps]
        if groups and (tests_fail or all(map(_ONLY_LOOKS.match, texts))):
            groups[-1].take(phase)
        else:
            groups.append(phase)
        tests_fail = tests_fail or (not phase.is_story and bool(_TESTS_FIRST.search(phase.title)))
    return groups


def _needed(lines: list[Line]) -> list[range]:
    """Return the numbers of the steps that these lines say they depend on."""
    prose = "\n".join(line.text for line in lines if not (line.is_code or line.is_comment))
    clauses = [re.split(r"\n\s*(?:[-*+#]|\n)", each)[0] for each in _DEPENDS.findall(prose)]
    return [range(int(first), int(last or first) + 1) for each in clauses for first, last in _RANGE.findall(each)]


def _after(phase: _Phase, phases: list[_Phase], order: StoryOrder) -> list[str]:
    """Return what a phase waits for: all before it, unless it is a story whose order is known."""
    earlier = phases[: phases.index(phase)]
    barrier = max((at for at, each in enumerate(earlier) if not each.is_story), default=-1)
    stories = [] if phase.is_story and order.is_known(phase.id) else earlier[barrier + 1 :]
    spans = _needed(phase.lines)
    named = [each for each in phases if any(number in span for span in spans for number in each.numbers)]
    return [*(each.id for each in (*(stories or earlier[: barrier + 1][-1:]), *named)), *order.after[phase.id]]


def _unknown_steps(lines: list[Line]) -> list[str]:
    known = {int(found[1]) for line in lines if line.box and (found := _STEP.match(line.box.text))}
    spans = _needed([line for line in lines if line.box and not line.box.ticked])
    missing = sorted({span.start for span in spans} - known)
    return [f"A step depends on T{number:03}, which is not in the list." for number in missing]


def _brief(lines: list[Line], path: Path) -> str:
    folder = path.absolute().parent
    root = root_of(str(folder)) or "/"
    beside = [f"`{(folder / name).relative_to(root)}`" for name in ("spec.md", "plan.md") if (folder / name).is_file()]
    start = next((at for at, line in enumerate(lines) if "conventions" in line.heading.lower()), len(lines))
    conventions = text_of(itertools.takewhile(lambda line: not (line.level or line.box), lines[start + 1 :]))
    return paragraphs(
        next((f"# {line.heading}" for line in lines if line.level == 1), ""),
        f"Read {' and '.join(beside)} first." if beside and root != "/" else "",
        "Do all the steps of your task, in order. Other workers do the other phases, so leave the task list unedited.",
        titled("Conventions", conventions),
    )
