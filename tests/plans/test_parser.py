"""Reading a plan: what it means, however it was saved, and how its mistakes are named."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyd.plans.model import Options, TaskSpec, board_name, waves
from agyd.plans.parser import MAX_TASKS, parse
from agyd.protocol.base import is_safe_name
from agyd.protocol.errors import BadInput

PLAN = """\
+++
gate = "pytest -q"        # must pass on every commit that lands
workers = 3
with = "agy,claude"
budget = "5M"
check_timeout = "5m"
protect = ["tests/conftest.py", ".github/**"]
+++

Keep to the style.

## lexer: Tokenise the file
check: pytest -q tests/test_lexer.py

Note: mind the tabs.

```markdown
## fenced: Not a task
after: nothing
```

## parser: Build the tree
after: lexer
budget: 500k

## keys: Make the signing keys
after: lexer, parser
manual: yes
"""


def test_a_plan_means_what_it_says():
    plan = parse(PLAN)
    assert plan.options == Options(
        gate="pytest -q",
        workers=3,
        with_="agy,claude",
        budget=5_000_000,
        check_timeout=300,
        protect=["tests/conftest.py", ".github/**"],
    )
    body = "Note: mind the tabs.\n\n```markdown\n## fenced: Not a task\nafter: nothing\n```"
    assert plan.tasks == [
        TaskSpec("lexer", "Tokenise the file", body, check="pytest -q tests/test_lexer.py"),
        TaskSpec("parser", "Build the tree", after=["lexer"], budget=500_000),
        TaskSpec("keys", "Make the signing keys", after=["lexer", "parser"], manual=True),
    ]
    assert (plan.brief, plan.warnings) == ("Keep to the style.", [])
    assert waves(plan.tasks) == {"lexer": 1, "parser": 2, "keys": 3}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("## parser: Build", "##\u00a0parser:\u00a0Build"),
        (" = ", "\u00a0=\u00a0"),
        ("+++\ngate", "\ufeff+++\ngate"),
        ("+++\ngate", "\n# Tonight\n\n+++ \nGate"),
        ("after: lexer\n", "\nAfter: Lexer  \n\n"),
        ("after: lexer\n", "- **After:** `lexer`\n"),
        ("after: lexer, parser", "after:lexer and parser"),
        ("after: lexer, parser", 'after: ["lexer", "parser"]'),
        ("check: pytest -q tests/test_lexer.py", "check: `pytest -q tests/test_lexer.py`\nafter: none"),
        ("## parser: Build the tree", " ##  **parser**: Build the tree ##"),
        ("budget: 500k", 'budget: "500,000"'),
        ("manual: yes\n", "Manual: True"),
    ],
)
def test_a_plan_as_people_save_it_reads_the_same(old, new):
    clean, saved = parse(PLAN), parse(PLAN.replace(old, new))
    assert (saved.options, saved.tasks, saved.warnings) == (clean.options, clean.tasks, [])


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("workers = 3", "wrokers = 3", 3, "no option `wrokers`. Did you mean workers?"),
        ("workers = 3", "workers = 0", 3, "`workers` cannot be 0"),
        ("workers = 3", "hosts = ['box:4']", 3, "'box:4' cannot be a host"),
        ("workers = 3", "hosts = {box = 0}", 3, "`hosts` cannot be"),
        ("workers = 3", "attempts = 2.5", 3, "`attempts` cannot be 2.5"),
        ("workers = 3", "attempts = true", 3, "`attempts` cannot be True"),
        ('"5M"', '"5 dollars"', 5, "is not a count"),
        ('"5M"', "0", 5, "`budget` cannot be 0"),
        ('"5m"', "0", 6, "`check_timeout` cannot be 0"),
        ('"pytest -q"', '" "', 2, "it is empty"),
        ('"pytest -q"', "“pytest -q”", 2, "straight quotes"),
        (".github/**", "../x", 7, "cannot contain `..`"),
        ("]\n+++", "]", 1, "never closed"),
        ("after: lexer\n", "after: lexr\n", 23, "no task lexr. Did you mean lexer?"),
        ("after: lexer\n", "Afer: lexer\n", 23, "Did you mean `after`?"),
        ("after: lexer\n", "colour: red\n", 23, "no key `colour`"),
        ("after: lexer\n", "after: parser\n", 23, "parser after parser"),
        ("budget: 500k", "budget: 1k\nbudget: 2k", 25, "already given on line 24"),
        ("budget: 500k", "check: make (all", 24, "bash cannot parse `check`"),
        ("budget: 500k", "Do it.\nmodel: opus", 25, "right under the task's heading"),
        ("budget: 500k", "workers = 2", 24, "options go at the top"),
        ("manual: yes", "manual: maybe", 28, "`manual` cannot be 'maybe'"),
        ("check: pytest -q tests/test_lexer.py", "after: parser", 13, "lexer after parser after lexer"),
        ("## keys:", "## Lexer:", 26, "already used on line 12"),
        ("## keys:", "## the keys:", 26, "cannot be an id"),
        ("## keys:", "## a..b:", 26, "cannot be an id"),
        ("## keys: Make", "## Make", 26, "has no id"),
        ("nothing\n```\n", "nothing\n", 17, "never closed"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, line, said):
    with pytest.raises(BadInput, match=rf"^plan\.md:{line}: .*{re.escape(said)}"):
        parse(PLAN.replace(old, new), "plan.md")


def test_every_mistake_is_named_at_once():
    text = "## a: A\nafter: b\n## b: B\nafter: a\n## c: C\nafter: d, z\n## d: D\nafter: c\n\n##e: E\n"
    with pytest.raises(BadInput) as raised:
        parse(text, "p")
    assert re.findall(r"p:(\d+)", str(raised.value)) == ["2", "6", "6", "10"]


def test_what_may_be_a_mistake_is_a_warning():
    plan = parse("## Background\nText.\n<!--\n## old: Gone\n-->\n## a: A\ncheck: make\n", "p")
    assert [task.id for task in plan.tasks] == ["a"]
    assert [warning.split()[0] for warning in plan.warnings] == ["p:1:"]


def test_a_task_that_nothing_would_verify_is_refused():
    text = "## a: A\ncheck: make\n## b: B\nmanual: yes\n## c: C\nhold: yes\n"
    with pytest.raises(BadInput, match=r'^p:5: nothing would verify c.*`gate = "true"`'):
        parse(text, "p")
    assert parse(f'+++\ngate = "true"\n+++\n{text}').warnings == []


def test_a_plan_that_is_empty_or_past_a_limit_is_refused():
    many = "".join(f"## t{n}: T\n" for n in range(MAX_TASKS + 1))
    for text, said in [("", "no task"), ("### a: A", "no task"), ("x" * 2**21, "1 MiB"), (many, "2,000 tasks")]:
        with pytest.raises(BadInput, match=said):
            parse(text)


@given(st.lists(st.sampled_from([*PLAN.splitlines(), "", "---", "<!--", "> ", "- ", "    x", "## :"]), max_size=20))
def test_any_text_is_a_plan_or_has_a_named_mistake(lines):
    try:
        assert parse("\n".join(lines), "p").tasks
    except BadInput as error:
        assert re.search(r"^p:\d+: ", str(error), re.MULTILINE)


@pytest.mark.parametrize(
    ("path", "name"),
    [("docs/v1.2.md", "v1.2"), ("my plan (2).md", "my-plan-2"), ("-x..y.lock.md", "x-y-lock"), ("计划.md", "plan")],
)
def test_any_file_names_a_board(path, name):
    assert board_name(path) == name and is_safe_name(name)


def test_check_prints_each_command_as_it_will_run(world):
    gate, long = "make  a\nmake b", "test 'a   b' != " + "x" * 400
    (world.root / "plan.md").write_text(f"---\ngate: {json.dumps(gate)}\n---\n## a: A\ncheck: `{long}`.\n")
    shown = world.ctl("board", "check", world.root / "plan.md").stdout
    assert f"\nGate:\n{gate}\n" in shown and f"\nCheck of a: {long}\n" in shown
