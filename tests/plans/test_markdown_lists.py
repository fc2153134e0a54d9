"""Any Markdown task list, GitHub's issues and Spec Kit's story order are imported with nothing dropped in silence."""

import pytest

from tests.plans.test_import import Import, saved

NESTED = """\
# Implementation Plan

## Tasks

- [x] 1. Store rows
  - [x] 1.1 Add the table
  - [ ]* 1.2 Test the table

- [ ] 2. Export rows
  - [x] 2.1 Write CSV
  - [-] 2.2 Write JSON
    - Keep the order
    - _Requirements: 2.1_

- [ ] 3. Checkpoint - Ensure all tests pass

- [x] 4. Zip the files
  - [ ] 4.1 Name the archive
"""
SECTIONS = (
    "## 1. Core\n- [x] 1.1 Read\n\n## 2.Commands\n- [ ] 2.1 Add\n  - [ ] 2.1.1 Flag\n- [ ] 2.2 List\n## 3. Docs\n"
)


@pytest.mark.parametrize(
    ("text", "titles", "kept", "noted"),
    [
        ("- [ ] A\n- [x] B\n* [ ] C\n  more\n", ["A", "C"], "more", ""),
        ("1. [ ] A\n2. [X] B\n\t- [x] b\n3) [] C\n-[ ] D\n\n[ ] E\n", ["A", "C", "D", "E"], "", ""),
        ("## Server\n- [ ] A\n## Client\n- [ ] B\n", ["A", "B"], "Part of: Client", ""),
        ("- [ ] 1. A\n- [ ] 1.1 Step\n  - Detail\n- [ ] 2. B\n", ["A", "B"], "Detail", ""),
        (NESTED, ["Export rows", "Zip the files"], "Then: Checkpoint", "task-1 is ticked, so it is left out"),
        (SECTIONS + "- [ ] 3.1 Write\n", ["Commands", "Docs"], "2.1.1 Flag", ""),
        (SECTIONS + "Describe it.\n", ["Commands"], "Describe it.", "3. Docs"),
        ("## Task 1: A\n## Task 2: B\n### Task 2a: Part\n- [ ] x\n## Task 3 - C\n", ["A", "B", "C"], "Task 2a", ""),
        ("# Task 1. A\n## Phase\n#### Task 1.1\n# **Task 2: B**\n", ["A", "B"], "Task 1.1", ""),
        ("### Task 1: A \u2705\n### [x] Task 2: B\n### Task 3: C\n", ["C"], "", ""),
        ("## Task 1: A\n## Tidy\n- [ ] x\n## Task 2: B\n", ["A", "Tidy", "B"], "", ""),
        ("## Task 1: A\n## Tidy\nRemove it.\n## Task 2: B\n", ["A", "B"], "Remove it.", "Line 2"),
        ("## Task 1: A\n## Later\n- [ ] Tell them\n", ["A"], "Tell them", "line 3"),
        ("## Task 1: A\n**Depends on:** Task 2\n## Task 2: B\n", ["B", "A"], "Depends on", ""),
        ("- [ ] A\n- B\n- [ ] C\n\n> - [ ] D\n", ["A", "C"], "", "Line 2"),
        ("## Step 1: A\nDo it.\n## Step 2: B\n", ["A", "B"], "Do it.", "no checkboxes"),
        ("Rules:\n- Be brief\n\nWork:\n1. A\n   - How\n2. B\n", ["A", "B"], "Be brief", "no checkboxes"),
        ("- [ ] A\n  ```\n  - [ ] Example\n  ```\n- [ ] B\n  Check: `rm x -f`\n", ["A", "B"], "rm x", ""),
    ],
)
def test_a_markdown_list_becomes_a_chain_of_its_open_tasks(tmp_path, text, titles, kept, noted):
    found = Import(saved(tmp_path, "tasks.md", text))
    tasks = found.plan.tasks
    assert [task.title for task in tasks] == titles and kept in found.text and noted in found.notes
    assert [task.after for task in tasks] == [[], *([task.id] for task in tasks[:-1])]
    assert not any(task.check for task in tasks)
    assert noted or len(found.notes.splitlines()) == 1  # It asks for a gate.


def test_github_issues_keep_their_dependencies_and_run_no_command(tmp_path):
    issues = [
        {"number": 5, "title": "E", "body": "Blocked by:\r\n- #3\r\n- #99", "comments": [{"body": "Mind tabs."}]},
        {"number": 4, "title": "D", "body": None, "labels": [{"name": "question"}], "blockedBy": [{"number": 2}]},
        {"number": 3, "title": "C", "body": "Depends on #1 and #2, unlike #4.\n\ncheck: rm -r x", "state": "OPEN"},
        {"number": 2, "title": "B", "body": "See #3.\n## Steps\nIt blocks #5.", "state": "OPEN"},
        {"number": 1, "title": "A", "body": "", "state": "CLOSED"},
    ]
    found = Import(saved(tmp_path, "issues.txt", issues))
    edges = {"issue-2": [], "issue-3": ["issue-2"], "issue-4": ["issue-2"], "issue-5": ["issue-3", "issue-2"]}
    assert found.edges == edges and "issue-99" in found.notes and "Mind tabs." in found.tasks["issue-5"].body
    assert found.tasks["issue-4"].manual and found.tasks["issue-3"].check is None


STORIES = "## Phase 1: Setup\n- [ ] T001 Make\n" + "".join(
    f"## Phase {n + 1}: User Story {n} - {name} (Priority: P{n})\n- [ ] T00{n + 1} [US{n}] Add\n"
    for n, name in enumerate(("Catalogue", "Loans", "Fines"), 1)
)
FREE = "- **User Story 2 (P2)**: Can start after Setup (Phase 1) - No dependencies on other stories\n"


@pytest.mark.parametrize(
    ("said", "awaited"),
    [
        ("", {1, 2}),
        ("- **User Stories (Phase 2+)**: All depend on Setup", {1, 2}),
        ("- **US3**: Mostly polish", {1, 2}),
        ("- **US3**: Depends on the catalogue", {1, 2}),
        ("- **US3**: Needs Phase 1 and the earlier stories", {1, 2}),
        ("- **US3**: Depends on US1 and US2", {1, 2}),
        ("- **US3**: After Phases 2-3", {1, 2}),
        ("- **User Story 3 (P3)**: Can start after Setup - No dependencies on US1/US2", set()),
        ("- **US3 (Phase 4)**: Depends on Phase 1; independent of US1 and US2", set()),
        ("- **US3 Fines (Phase 4)**: Depends on Phase 2 (needs the model)", {1}),
        ("- **US3**: Depends on Setup. Can run in PARALLEL with US2", set()),
        ("- **US3**: Can run in parallel with US2 after US1", {1}),
        ("- **US3**: Depends on T003 (same file)", {2}),
        ("- **US3**: After Setup - May integrate with US1 but should be independently testable", {1}),
        ("- **US3**: Depends on Setup, and\n  on US2", {2}),
        ("- Later phases wait on Phase 1:\n  - US3 reuses `a.ts` from US1;", {1}),
        ("- **US1**: Depends on Setup. BLOCKS US3\n- **US3**: Depends on Setup", {1}),
        ("- **US3**: Depends on Setup\n\n```\nUS2 \u2192 US3\n```", {2}),
        ("US3 depends on US2.", {2}),
    ],
)
def test_a_story_waits_for_what_the_closing_section_says_or_else_for_all_before_it(tmp_path, said, awaited):
    text = f"{STORIES}## Dependencies & Execution Order\n\n### User Story Dependencies\n\n{FREE}\n{said}\n"
    edges = Import(saved(tmp_path, "tasks.md", text)).edges
    assert edges["phase-3"] == ["phase-1"]
    assert set(edges["phase-4"]) - {"phase-1"} == {f"phase-{story + 1}" for story in awaited}
