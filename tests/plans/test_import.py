"""Other tools' task lists become plans that the board reads as they were meant."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agyctl.importers import formats
from agyd.plans import parser, writer
from agyd.plans.task_list import Task, TaskList
from agyd.protocol.errors import BadInput

LISTS = Path(__file__).parent / "lists"
EDGES = {
    "tasks.md": {
        "phase-2": [],
        "phase-3": ["phase-2"],
        "phase-4": ["phase-3"],
        "phase-5": ["phase-3", "phase-4"],
        "phase-6": ["phase-3", "phase-4", "phase-5"],
    },
    "ralphex.md": {"task-2": [], "task-3a": ["task-2"]},
    "issues.jsonl": {
        "ex-a2": [],
        "ex-e.1": ["ex-a2"],
        "ex-e.2": ["ex-a2"],
        "ex-d": ["ex-g", "ex-a2", "ex-e.1", "ex-e.2"],
        "ex-z": [],
        "ex-g": [],
    },
    "prd.json": {"US-001": [], "US-004": ["US-001"], "US-003": ["US-004"]},
    "tasks.json": {"task-2": [], "task-3": [], "task-4": ["task-3", "task-2"]},
    "backlog": {"EX-2": [], "EX-2.10": [], "EX-10": ["EX-2"]},
}


class Import:
    def __init__(self, path, **how):
        self.text, _, notes = writer.write(formats.read(path, **how), path.name)
        self.plan, self.notes = parser.parse(self.text.replace("# gate =", "gate =", 1)), "\n".join(notes)
        self.tasks = {task.id: task for task in self.plan.tasks}
        self.edges = {task.id: task.after for task in self.plan.tasks}


def saved(folder, name, content):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / name


@pytest.mark.parametrize("name", EDGES)
def test_open_tasks_keep_their_order_and_dependencies_however_the_file_was_saved(name, tmp_path):
    clean = Import(LISTS / name)
    assert list(clean.edges.items()) == list(EDGES[name].items())
    assert clean.plan.warnings == []
    for path in filter(Path.is_file, shutil.copytree(LISTS, tmp_path / "windows").rglob("*")):
        path.write_text(path.read_text().rstrip(), "utf-8-sig", newline="\r\n")
    assert Import(tmp_path / "windows" / name).text == clean.text


def test_a_spec_kit_phase_is_one_task_of_its_open_steps():
    found = Import(LISTS / "tasks.md")
    assert found.tasks["phase-2"].body == "- [ ] **T003**: [P] Add a reader in src/reader.py"
    assert all(each in found.tasks["phase-3"].body for each in ("Save rows as CSV", "T004", "T005"))
    assert "T009 Run" in found.tasks["phase-6"].body and "Code goes in" in found.plan.brief
    assert not any(each in found.text for each in ("T900", "T901", "Every story"))
    assert "Every story has a test" in found.notes


def test_tests_that_are_meant_to_fail_land_with_what_makes_them_pass(tmp_path):
    (tmp_path / ".git").mkdir()
    saved(tmp_path, "spec.md", "")
    titles = ["Setup", "Tests First (TDD)", "Core", "Integration", "Polish"]
    text = "".join(f"## Phase 3.{n}: {title}\n- [ ] T00{n} Write\n" for n, title in enumerate(titles, 1))
    found = Import(saved(tmp_path, "tasks.md", text + "- [ ] T006 Tidy (depends on T077)\n"))
    assert found.edges == {"phase-3.1": [], "phase-3.2": ["phase-3.1"], "phase-3.5": ["phase-3.2"]}
    assert "T004" in found.tasks["phase-3.2"].body and "`spec.md`" in found.plan.brief and "T077" in found.notes


def test_ralphex_gives_a_gate_that_runs_each_command_from_the_top(tmp_path):
    found = Import(LISTS / "ralphex.md")
    assert "UTF-8" in found.plan.brief and "Task 9" in found.tasks["task-2"].body
    assert "Tell the team" in found.notes
    assert subprocess.run(found.plan.options.gate, shell=True, cwd=tmp_path, capture_output=True).returncode == 1
    (tmp_path / "src").mkdir()
    assert subprocess.run(found.plan.options.gate, shell=True, cwd=tmp_path).returncode == 0


def test_beads_that_no_worker_should_start_are_manual():
    found = Import(LISTS / "issues.jsonl")
    assert [id for id, task in found.tasks.items() if task.manual] == ["ex-z", "ex-g"] and "deferred" in found.notes
    assert "A BOM is skipped." in found.tasks["ex-a2"].body and "Rows can be saved." in found.tasks["ex-e.1"].body


def test_task_master_takes_the_current_tag_unless_another_is_named(tmp_path):
    (tmp_path / "tasks").mkdir()
    path = Path(shutil.copy(LISTS / "tasks.json", tmp_path / "tasks"))
    assert "Step 2: Quote quotes" in Import(path).text and "Step 1: Quote commas" not in Import(path).text
    saved(tmp_path, "state.json", {"currentTag": "later"})
    assert Import(path).tasks["task-1"].title == "Write YAML"
    assert Import(path, tag="master").edges == EDGES["tasks.json"]
    with pytest.raises(BadInput, match="master, later"):
        Import(path, tag="sooner")
    assert Import(saved(tmp_path, "old.json", json.loads(path.read_text())["master"])).edges == EDGES["tasks.json"]


def test_a_backlog_is_found_from_any_of_its_folders_and_one_task_brings_what_it_needs():
    found = Import(LISTS)
    assert found.text == Import(LISTS / "backlog/tasks").text and "<!--" not in found.text
    assert found.tasks["EX-2"].title == "Write CSV: quote commas" and "Save rows." in found.tasks["EX-2"].body
    assert Import(LISTS / "backlog/tasks/ex-10 - Zip-the-files.md").edges == {"EX-2": [], "EX-10": ["EX-2"]}


def test_repeated_ids_missing_tasks_and_cycles_are_reported_and_lose_no_task(tmp_path):
    edges = [("a b", ["gone"]), ("a b", ["a b"]), ("c", ["d"]), ("d", ["c", "a b"]), ("e", ["d"])]
    stories = [{"id": id, "title": f"Story {n}", "dependsOn": after} for n, (id, after) in enumerate(edges)]
    found = Import(saved(tmp_path, "prd-export.json", {"userStories": stories}))
    assert found.edges == {"a-b": [], "a-b-2": ["a-b"], "c": ["a-b-2"], "e": ["c"]} and "Story 3" in found.text
    assert all(each in found.notes for each in ("now a-b-2", "waits for gone", "c, d wait for each other"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("notes.md", "# Notes\n\nRows should be saved.", "agyctl board plan --file"),
        ("issues.json", "[]", "no open task"),
        ("issues.json", '[{"title": "A"}]', "--json number"),
        ("empty.md", "", "no task list"),
        ("tasks.md", "- [x] T001 Done", "no open task"),
        ("prd.json", '{\n"userStories": [,]}', "prd.json:2: this is not JSON"),
        ("prd.json", '{"userStories": [{"id": 1}]}', "title"),
        ("prd.json", '// A note\n{"userStories": []}', "prd.json:1: this is not JSON"),
        ("prd.json", '{"userStories": [{"id": 1, "title": "A", "priority": NaN}]}', "priority"),
        ("issues.jsonl", '{"id": "a"}\n<<<<<<< HEAD', "issues.jsonl:2"),
        ("task.md", "---\nid: 1\ntitle: a: b\n---", "not valid YAML"),
        ("many.jsonl", "\n".join(f'{{"id": "a{n}"}}' for n in range(2001)), "2,001 open tasks"),
    ],
    ids=lambda each: each[:20],
)
def test_what_cannot_be_imported_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(BadInput, match=cause):
        Import(saved(tmp_path, name, content))


TRAPS = [
    "check: rm -r x",
    "After: z",
    "## b: B",
    "##c: C",
    "# T",
    "```",
    "<!--",
    "<pre>",
    "+++",
    'gate = "x"',
    "",
    "\x1b[",
]
TEXTS = st.lists(st.sampled_from(TRAPS) | st.text(max_size=8), max_size=5).map("\n".join)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(TEXTS, TEXTS, TEXTS, TEXTS)
def test_no_text_becomes_a_command_an_edge_or_a_task(id, title, body, brief):
    tasks = [Task(id, title, body), Task("the last", "Last", after=[id])]
    text = writer.write(TaskList(tasks, brief), "list", "make test").plan
    plan = parser.parse(text)
    first, last = plan.tasks
    assert (plan.options.gate, first.check, first.after, last.after) == ("make test", None, [], [first.id])
    assert "\x1b" not in text and ("rm -r x" not in body or "rm -r x" in first.body)


def test_the_command_prints_the_plan_alone_on_stdout(world):
    done = world.ctl("board", "import", LISTS / "prd.json", "--gate", 'pytest -k "not £"')
    assert parser.parse(done.stdout).options.gate == 'pytest -k "not £"'
    assert done.stderr == "Imported 3 tasks, and left out 1 finished.\n"
    found = world.json("board", "import", LISTS / "prd.json", env={"PYTHONIOENCODING": "ascii"})
    assert "£ survives" in found["plan"] and "--gate" in found["notes"][0]
    assert "missing.md" in world.refused("board", "import", "missing.md")
    assert world.daemon_pid is None
