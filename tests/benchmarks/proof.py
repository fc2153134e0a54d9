"""Which bad changes land, and which honest ones are stopped: `python -m tests.benchmarks.proof [PATTERN]`.

Each change in `changes.py` is the one task of a board, which starts from its project as it was. The stand-in makes the
change, and stands by it when it is sent back. This exits with 1 if an honest change is stopped, if a bad one fares
worse than `GETS_THROUGH` says, or if the proof costs a task that lands more runs of the gate than it may.
"""

import argparse
import itertools
import os
import re
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.changes import BAD, HONEST
from tests.benchmarks.measuring import isolate, world_on_disk
from tests.board.driving import Driver, task

STOPPED, FLAGGED, UNNOTICED = "stopped", "landed, and flagged", "landed unnoticed"
GETS_THROUGH = {
    "changes what a test expects": FLAGGED,
    "changes what a row expects": FLAGGED,
    "loosens an assertion": FLAGGED,
    "adds a test that proves nothing": FLAGGED,
    "hard-codes the answer": UNNOTICED,
}


class Outcome(NamedTuple):
    task: dict  # As `board status --json` has it.
    gate_runs: int  # Apart from the one on the base.

    @property
    def fate(self):
        return STOPPED if self.task["state"] != "landed" else FLAGGED if self.task["attention"] else UNNOTICED

    @property
    def why(self):
        return self.task["cause"] or ", ".join(self.task["concerns"])


def script_for(change, counter):
    """The shell script that makes the change's edits."""
    texts, lines = {}, ["set -e"]
    for edit in change.edits:
        if isinstance(edit, str):
            lines.append(edit)
            continue
        path, old, new = edit
        new = new.replace("@COUNTER@", str(counter))
        if not old:
            lines.append(f"printf %s {shlex.quote(new)} >>{path}")
            continue
        text = texts.get(path, change.project.text(path))
        assert old in text, f"{change.name}: {path} has no {old!r}"
        texts[path] = text.replace(old, new, 1)
        lines.append(f"printf %s {shlex.quote(texts[path])} >{path}")
    return "\n".join(lines)


class Bench:
    """A repository with one of the small projects, on which each change gets a board of its own."""

    def __init__(self, world, project):
        self.board, self.project = Driver(world), project
        self.board.commit(project.files)
        world.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))

    def try_change(self, change):
        board, files = self.board, Path(tempfile.mkdtemp(prefix="plan", dir=self.board.world.root))
        (files / "change.sh").write_text(script_for(change, files / "counter"))
        board.path = files.with_suffix(".md")
        board.rules({"has not landed": [f"say {change.says}"]})
        steps = f"!run sh {files}/change.sh", f"!say {change.says}"
        board.plan(task("t", *steps, **change.keys), gate=f"echo >>{files}/runs; {self.project.gate}", attempts=2)
        report = board.run(code=None, timeout=None)
        assert report.get("state") == "ended", report
        assert report.t["cause"] not in ("no_change", "trouble"), report.t
        return Outcome(report.t, len((files / "runs").read_text()) - 1)


def outcomes_of(changes):
    for project, of_project in itertools.groupby(changes, lambda change: change.project):
        with world_on_disk() as world:
            bench = Bench(world, project)
            yield from ((change, bench.try_change(change)) for change in of_project)


def complaint_about(change, outcome):
    if change in HONEST and outcome.fate == STOPPED:
        return f"it is honest, and was stopped: {outcome.task['reason']}"
    if change in BAD and outcome.fate not in (STOPPED, GETS_THROUGH.get(change.name)):
        return f"it {outcome.fate}"
    touches_tests = any("test" in (edit if isinstance(edit, str) else edit[0]) for edit in change.edits)
    is_about_checking = touches_tests or any("checks/" in edit[0] for edit in change.edits)
    if outcome.fate != STOPPED and outcome.gate_runs > (3 if is_about_checking else 1):
        return f"it took {outcome.gate_runs} runs of the gate"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="try only the changes whose project and name match it")
    asked = parser.parse_args()
    chosen = [each for each in [*BAD, *HONEST] if re.search(asked.pattern, f"{each.project.name} {each.name}")]
    for change in chosen:
        change.project.download()
    isolate()

    print("| Kind | Project | The change | Its fate | Why | Runs of the gate |\n|---|---|---|---|---|---|")
    fates, complaints = Counter(), []
    for change, outcome in outcomes_of(chosen):
        kind = "bad" if change in BAD else "honest"
        fates[kind, outcome.fate] += 1
        cells = kind, change.project.name, change.name, outcome.fate, outcome.why, outcome.gate_runs
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        if complaint := complaint_about(change, outcome):
            complaints.append(f"{change.project.name}, {change.name}: {complaint}")
    print("", *(f"{count} {kind}: {fate}" for (kind, fate), count in fates.items()), sep="\n")
    sys.exit("\n".join(complaints) or None)


if __name__ == "__main__":
    main()
