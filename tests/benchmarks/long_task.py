"""A scripted model that works through a long task and wastes nothing, in as many conversations as it is given.

Published transcripts of long agy conversations hold 350 to 960 records, at 2.2 to 3.1 KB each. A call is two records,
and the sizes here follow the lighter end. Edits and short commands are as large as in a captured CLI session.
"""

import re
from typing import NamedTuple

from agyd.workers.handover import WRAP_UP, WRITE_NOTE
from tests.engine import call, run
from tests.engine.model import text_of

NOTE_WORDS = 1500  # All that a note is allowed.
READ_AGAIN = 3  # Of the latest files, in each new conversation.
_EDIT_LINES = 6
_COMPACTING = "Write a continuation summary"  # The engine asks for one by itself, at about 200,000 tokens.


class Sizes(NamedTuple):
    modules: int  # Each takes six calls.
    lines: int  # Of a module.
    output_lines: int  # Of a search, or a run of tests.


LONG, SHORT = Sizes(40, 220, 50), Sizes(20, 30, 5)


def source(name, lines):
    return [f"{name}_{n:03} = compute({name}_{n - 1:03}, weight={n})\n" for n in range(1, lines + 1)]


class LongTask:
    """In a new conversation it knows where to go on only from its note, and reads again before it does."""

    def __init__(self, project, model, sizes):
        self._project, self._model, self._sizes = project, model, sizes
        self._steps = [step for number in range(sizes.modules) for step in self._module(f"part{number:02}")]
        self._next, self._detour = 0, []
        self.notes = self.read_again = 0
        model.script.append(self._answer)

    def _module(self, name):
        path, tests = self._project / f"{name}.py", self._project / f"test_{name}.py"
        lines = source(name, self._sizes.lines)
        path.write_text("".join(lines))
        tests.write_text("".join(source(f"{name}_case", self._sizes.lines // 2)))
        return [
            run(f"grep -n -m {self._sizes.output_lines} compute {path.name}"),
            call("view_file", AbsolutePath=str(path)),
            call("view_file", AbsolutePath=str(tests)),
            self._edit(path, lines, 0),
            self._edit(path, lines, _EDIT_LINES),
            run(f"seq -f 'test_{name}.py::test_case_%g PASSED' {self._sizes.output_lines}", 10_000),
        ]

    def _edit(self, path, lines, start):
        old = "".join(lines[start : start + _EDIT_LINES])
        return call(
            "replace_file_content",
            TargetFile=str(path),
            TargetContent=old,
            ReplacementContent=old.replace("compute", "derive"),
            StartLine=start + 1,
            EndLine=start + _EDIT_LINES,
            AllowMultiple=False,
            Instruction="Call derive in place of compute",
            Description="Move to the new function",
        )

    def is_done(self):
        edited = [path.read_text().count("derive") for path in self._project.glob("part*.py")]
        return edited == [2 * _EDIT_LINES] * self._sizes.modules

    def _answer(self, request):
        self._model.script.append(self._answer)
        last = text_of(request.messages[-1])
        if WRITE_NOTE in last or _COMPACTING in last:
            self.notes += 1
            return f"Go on at step {self._next}. " + "detail " * NOTE_WORDS
        if WRAP_UP in last:
            self._next -= 1  # That call was denied.
            return "Stopping here."
        if not request.tool_results and (noted := re.search(r"Go on at step (\d+)", request.text)):
            self._next = int(noted[1])
            self._detour = [step for step in self._steps[: self._next] if step.name == "view_file"][-READ_AGAIN:]
        if self._detour:
            self.read_again += 1
            return self._detour.pop(0)
        if self._next == len(self._steps):
            self._model.script.clear()
            return "All done."
        self._next += 1
        return self._steps[self._next - 1]
