"""The many ways in which a gate, a check or a dependency is typed. Each is read rightly, or refused with its line."""

import re

import pytest

from agyd.plans.parser import parse
from agyd.protocol.errors import BadInput

GATE = '+++\ngate = "true"\n+++\n'
OTHERS = "## lexer: Tokenise\n\nDo it.\n\n## table: Add the table\n\nDo it.\n\n"
TEXT = "Build the tree."
CHECKED = "## a: A\ncheck: make a\n\nDo it.\n"


def with_task(typed):
    return f"{GATE}\n{OTHERS}## tree: Build\n{typed}\n"


def in_both_places(typed):
    """Right under the heading, and below the text."""
    return [with_task(f"{typed}\n\n{TEXT}"), with_task(f"\n{TEXT}\n\n{typed}")]


def assert_refused(text, typed, form):
    with pytest.raises(BadInput) as raised:
        parse(text, "p")
    first = text[: text.rindex(typed)].count("\n") + 1
    line, said = re.search(r"^p:(\d+): (.*)", str(raised.value), re.M).groups()
    assert first <= int(line) <= first + typed.count("\n") and re.search(form, said), said


DRESSINGS = [
    *("{k}:: {v}", "{k} := {v}", "{{{k}: {v}}}"),
    *("{k}: {v}", "{K}: {v}", "{U}: {v}", "{k}:{v}", "{k} : {v}", "{k}:\t{v}", "{k}:\u00a0{v}", "{k}\uff1a{v}"),
    *("  {k}: {v}", "{k}: {v}  ", "{k}: {v}<br>", "{k}: {v} <!-- why -->", "\u200b{k}: {v}", "@{k}: {v}"),
    *("**{K}:** {v}", "**{K}**: {v}", "*{k}:* {v}", "*{k}*: {v}", "_{k}:_ {v}", "_{k}_: {v}", "__{K}:__ {v}"),
    *("***{K}:*** {v}", "`{k}:` {v}", "`{k}`: {v}", "<b>{K}:</b> {v}", '"{k}": "{v}"', "\u2705 {K}: {v}"),
    *("**{k}: {v}**", "*{k}: {v}*", "_{k}: {v}_", "`{k}: {v}`", "({k}: {v})", "[{k}: {v}]", "### {K}: {v}"),
    *("- {k}: {v}", "* {k}: {v}", "+ {k}: {v}", "1. {k}: {v}", "\u2022 {k}: {v}", "- [ ] {k}: {v}", "- **{K}:** `{v}`"),
    *("{k}: `{v}`", "{k}: `{v}`.", "{k}: ``{v}``", '{k}: "{v}"', "{k}: '{v}'", "{k}: **{v}**", "{k}: *{v}*"),
    *('{k} = "{v}"', "{k} = '{v}'", "{k} = {v}", "{k}={v}", '{k} = "{v}"  # why', "{K} (required): `{v}`"),
    *("{k}:\n{v}", "{k}:\n  {v}", "{k}:\n- {v}", "{k}:\n\n- `{v}`", "**{K}**\n`{v}`", "### {K}\n\n`{v}`"),
    *("{k}:\n```\n{v}\n```", "### {K}\n\n```sh\n{v}\n```", "{k}: |\n  {v}", "{k}: >-\n  {v}", "{k}:\n\n    {v}"),
]


def dressed(form, key, value):
    return form.format(k=key, K=key.capitalize(), U=key.upper(), v=value)


@pytest.mark.parametrize("form", DRESSINGS)
def test_a_key_is_read_in_any_dress_and_any_place(form):
    for text in in_both_places(dressed(form, "check", "make test")):
        task = parse(text).tasks[-1]
        assert (task.check, task.body) == ("make test", TEXT)
    for key in ("after", "depends on"):
        for text in in_both_places(dressed(form, key, "lexer")):
            task = parse(text).tasks[-1]
            assert (task.after, task.body) == (["lexer"], TEXT)
    plan = parse(f"# Tonight\n\n{dressed(form, 'gate', 'make test')}\n\n{CHECKED}")
    assert (plan.options.gate, plan.brief) == ("make test", "# Tonight")


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        ("check: `pytest -q` passes.", "pytest -q"),
        ("check: `pytest -q` must pass", "pytest -q"),
        ("check: $ pytest -q", "pytest -q"),
        ("check: `$ pytest -q`", "pytest -q"),
        ("check: pytest -q \\\n  tests/a.py", "pytest -q tests/a.py"),
        ("check: make a &&\nmake b", "make a && make b"),
        ("check: make a\n  && make b", "make a && make b"),
        ("check: make a |\n  grep -q ok", "make a | grep -q ok"),
        ("check: pytest tests/a.py\n  -k slow", "pytest tests/a.py -k slow"),
        ("check: `pytest -q\ntests/a.py`.", "pytest -q tests/a.py"),
        ("check:\n```bash\nmake a\nmake b\n```", "make a\nmake b"),
        ("check: |\n  make a\n  make b", "make a\nmake b"),
        ("check: >\n  pytest -q\n  tests/a.py", "pytest -q tests/a.py"),
        ('check = "grep -q \\"a b\\" x"', 'grep -q "a b" x'),
        ("check: ``test `cat n` = 1``", "test `cat n` = 1"),
        ("check: `Rscript a.R`", "Rscript a.R"),
        ("check: `echo this and that.`", "echo this and that."),
        ("check: none", None),
        *(
            (f"check: {command}", command)
            for command in (
                "test -e a || { echo a is missing, sorry.; false; }",
                *("ruff check .", "go test ./...", "true", "! grep -rq TODO src", "[ -f a ]", "[[ -f a ]]", "lint"),
                *('pytest -k "a and not b"', "CI=1 npm test", "(cd api && make)", "ls *.py docs/*", "a; b"),
                *('test "`cat n`" = 1', "make test # all of it", "grep -q 'after: x, y.' a", "cd .. && make"),
                *("find . -exec test -s {} \\;", '"$PYTHON" -m "a"', "{ a; b; }", "test -f my\\ file", "./run pass"),
            )
        ),
    ],
)
def test_a_check_is_the_command_that_was_meant(typed, command):
    task = parse(with_task(f"{typed}\n\n{TEXT}")).tasks[-1]
    assert (task.check, task.body) == (command, TEXT)


@pytest.mark.parametrize(
    "typed",
    [
        *("check: `make a` (takes a second)", "check: `make a` and `make b`", "check: `make a`, `make b`"),
        *("check: `make a` && `make b`", "check: `make a` in api/", "check: run `make a`", "check: `make a"),
        *("check: make test.", "check: pytest -q.", "check: make a, make b", "check: make a and make b"),
        *("check: make a (slow)", "check: make a - the fast ones", "check: make a \u2014 fast", "check: pytest passes"),
        *("check: all tests pass", "check: make sure it works", "check: Run pytest", "check: TBD", "check:"),
        *(
            "check: \u201cmake a\u201d",
            "check: pytest \u2013q",
            "check: grep 'a b",
            "check: make a &&",
            "check: # later",
        ),
        *("check: pytest -q\ntests/a.py", "check: pytest -q\n  tests/a.py", "check: make a\nmake b"),
        *("check: `make a`\n`make b`", "check: `make a`\nand `make b`", "check: make a\n- make b", "check: make a \\"),
        *("check:\n- make a\n- make b", "check: make a\ncheck: make b", 'check = ["make a", "make b"]'),
        *("check: make a after: lexer", "check: [make a](Makefile)", "check:\n```\n$ make a\n$ make b\n```"),
        *("To check: `make a`", "check; make a", "check: yes", "check: make a // fast", "check: make a [slow]"),
        *("check: pytest a.py\nTests/B.py", "check: make a...", "check: make a!"),
        *("chek: make a", "Chekc: make a", "checks: make a", "verify: make a", "**Verify:** `make a`", "test: make a"),
        *("Tests: `pytest -q`", "Test command: make a", "Done when: `make a` passes", "Acceptance: `make a`"),
        *("Verify with `make a`.", "check make a", "Check `make a`", "Check - `make a`", "gate: make a"),
        *("**Gate:** `make a`", 'gate = "make a"', "### Verification\n\n```sh\nmake a\n```"),
        *("```\ncheck: make a\n```", "```yaml\nafter: [lexer]\ncheck: make a\n```", "> check: make a"),
        *("| check | `make a` |", "Do this too. Check: `make a`", "Check: Rscript a.R", "\n    check: make a"),
    ],
)
def test_a_check_that_is_in_doubt_is_refused(typed):
    for text in in_both_places(typed):
        assert_refused(text, typed, r"COMMAND|command|plain lines|two `\+\+\+`")


@pytest.mark.parametrize(
    "typed",
    [
        *(
            f"after: {value}"
            for value in (
                *("lexer, table", "lexer table", "lexer and table", "lexer & table", "lexer + table", "lexer; table"),
                *("lexer, table.", "Lexer, TABLE", "[lexer, table]", "`lexer`, `table`", "#lexer, #table"),
                *("**lexer** and **table**", "lexer (its tokens), table", "lexer, table # both", "lexer, and table"),
                *("[lexer](#lexer), [table](#table)", "lexer,\ntable", "lexer\n  table", "\n- lexer\n- table"),
                *("lexer\nafter: table", "both lexer and table", "the lexer and table tasks", "lexer, table - first"),
                *("\u201clexer\u201d, \u201ctable\u201d", "lexer and\ntable", "lexer\n- table"),
            )
        ),
        *('after = ["lexer", "table"]', 'after = [\n  "lexer",\n  "table",\n]', "### Depends on\n\n- lexer\n- table"),
        *(
            f"{key} lexer, table"
            for key in (
                *("after", "After -", "after ->", "Depends on", "Depends:", "depends_on:", "depends-on:", "dependsOn:"),
                *("Dependencies:", "deps:", "Needs:", "Requires:", "Blocked by:", "blocked-by:", "Prerequisites:"),
                *("Waits for:", "Runs after:", "Blocked by"),
            )
        ),
    ],
)
def test_dependencies_are_read(typed):
    for text in in_both_places(typed):
        task = parse(text).tasks[-1]
        assert (task.after, task.body) == (["lexer", "table"], TEXT)


@pytest.mark.parametrize("value", ["none", "None.", "-", "\u2014", "n/a", "nothing", "[]", "(none)", "_none_"])
def test_no_dependency_can_be_spelt_out(value):
    assert parse(with_task(f"Depends on: {value}")).tasks[-1].after == []


@pytest.mark.parametrize(
    "typed",
    [
        *(
            "after: lexr",
            "After: lexr",
            "Depends on: lexr",
            "Requires: lexr",
            "Depends on lexr",
            "after: all",
            "after:",
        ),
        *("Must come after lexer.", "Do this after: lexer"),
        *("after: ?", "Depends on: ...", "after: none (but lexer first)"),
        *("after: lexer or table", "after: lexer,", "after: lexer (and table)", "after: lexer, check: make a"),
        *("Depends on: the tokeniser", "Depends on: Task 1", "After: lexer has landed on main", "afer: lexer"),
        *(
            "Depnds on: lexer",
            "Blocks: lexer",
            "before: lexer",
            "This depends on lexer.",
            "Depends on lexer being done",
        ),
        *("Add it. After: lexer", "Add it (after lexer)", "Priority: high | Depends on: lexer", "> after: lexer"),
        *("| Depends on | lexer |", "| Size | After |\n|---|---|\n| S | lexer |", '```toml\nafter = ["lexer"]\n```'),
    ],
)
def test_a_dependency_that_is_in_doubt_is_refused(typed):
    for text in in_both_places(typed):
        assert_refused(text, typed, r"`after: |plain lines")


@pytest.mark.parametrize(
    "title", ["(after lexer)", "(after: lexer)", "[depends on lexer]", "- after: lexer", "(check: make a)"]
)
def test_a_key_in_a_heading_is_refused(title):
    assert_refused(f"{GATE}{OTHERS}## tree: Build {title}\n", title, "`(after|check): ")


@pytest.mark.parametrize(
    "typed",
    ["table depends on lexer.", "lexer -> table", "after: lexer", "| Task | After |\n|--|--|\n| table | lexer |"],
)
def test_an_order_that_only_the_brief_gives_is_refused(typed):
    assert_refused(f"{GATE}\n{typed}\n\n{OTHERS}", typed, "`after")


@pytest.mark.parametrize(
    "layout",
    [
        '+++\nGate = "make test"\nprotect = "ci/"\n+++\n@',
        "# Tonight\n\n+++\ngate = 'make test'\nprotect = ['ci/']\n+++\n@",
        '<!-- Mine -->\nBe brief.\n\n+++\ngate = "`make test`"\nprotect = ["ci/"]\n+++\n@',
        '@\n+++\n# The options\ngate = "make test"\nprotect = ["ci/"]\n+++\n',
        "---\ngate: make test\nprotect: [ci/]\n---\n@",
        '---\ntitle: Tonight\ngate: "make test"  # all\nprotect:\n  - ci/\n---\n@',
        "---\ngate: |\n  make test\nprotect: ci/\n---\n@",
        '---\ngate = "make test"\nprotect = ["ci/"]\n---\n@',
        "+++\ngate: make test\nprotect: [ci/]\n+++\n@",
        "# Tonight\n\n---\ngate: make test\nprotect: [ci/]\n---\n@",
        '# Tonight\n\n```toml\ngate = "make test"\nprotect = ["ci/"]\n```\n@',
        '```\n+++\ngate = "make test"\nprotect = ["ci/"]\n+++\n```\n@',
        "Be brief.\n\n~~~yaml\ngate: make test\nprotect:\n  - ci/\n~~~\n@",
        'gate = "make test"\nprotect = ["ci/"]\n@',
        '++++\ngate = "make test"\nprotect = [\n  "ci/",\n]\n++++\n@',
        "- **Gate:** `make test`\n- **Protect:** `ci/`\n@",
        "## Gate\n\n```sh\nmake test\n```\n\n## Protect\n\n- ci/\n@",
        '+++\nprotect = ["ci/"]\n+++\ngate = "make test"\n@',
        '+++\nprotect = ["ci/"]\n+++\n```toml\ngate = "make test"\n```\n@',
    ],
)
def test_options_are_read_wherever_they_have_one_meaning(layout):
    plan = parse(layout.replace("@", f"\n{CHECKED}"))
    assert (plan.options.gate, plan.options.protect, plan.tasks[0].body) == ("make test", ["ci/"], "Do it.")
    assert "make test" not in plan.brief


@pytest.mark.parametrize(
    "typed",
    [
        *(
            f"+++\n{line}\n+++"
            for line in (
                *(
                    "gate = make test",
                    "gate = true",
                    'gate = ["a", "b"]',
                    'gaet = "a"',
                    'gate = "a (b"',
                    'setup = "if"',
                ),
                *(
                    'gate = "grep \\bx a"',
                    'gate = "a"\nGate = "b"',
                    '[options]\ngate = "a"',
                    'check = "a"',
                    'gate = ""',
                ),
            )
        ),
        *(
            f"---\n{line}\n---"
            for line in (
                *("gate: ! grep -q x a", "gate: make a\n  make b", "gate: a\ngate: b", "gate: [ -f a ]", "gaet: a"),
                *("gate: `make a`", "gate: echo a: b", "gate: \u201cmake a\u201d", "gate:", "gate:\n  - a\n  - b"),
            )
        ),
        *("Gate: `make a` and `make b`", "Gate: make test.", "Gate: `lint`", "check: make b", "Test command: `make a`"),
        *("gate: all tests pass", "Quality gate: `make a`", "The gate is `make a`.", "> gate: make a", "Gaet: make a"),
        *("## Gate: make a", "| Gate | `make a` |", "Be brief. Gate: `make a`", 'Hello.\n+++\ngate = "a"'),
        *("Protected paths: ci/", "Model: opus", '```json\n{\n  "gate": "make a"\n}\n```'),
    ],
)
def test_an_option_that_is_in_doubt_is_refused(typed):
    assert_refused(f"{typed}\n\n{CHECKED}", typed, "Write|Correct|Give|Join|Did you mean|options|Keep")


def test_yaml_gives_every_kind_of_value():
    text = "---\ngate: true\nworkers: 3\nbudget: 5M\ncheck-timeout: 5m\nhosts: {here: 2, box: 6}\n---\n## a: A"
    options = parse(text).options
    assert (options.gate, options.workers, options.budget, options.check_timeout) == ("true", 3, 5_000_000, 300)
    assert options.hosts == {"here": 2, "box": 6}


@pytest.mark.parametrize("heading", ["Task {}: T", "task {} - T", "**Task {}:** T", "Task {}. T", "**Task #{}: T**"])
@pytest.mark.parametrize("after", ["Task 1, Task 2", "1, 2", "Tasks 1 and 2", "#1, #2", "task-1, task-2"])
def test_numbered_tasks_are_named_by_their_numbers(heading, after):
    plan = parse(GATE + "".join(f"## {heading.format(n)}\n" for n in (1, 2, 3)) + f"Depends on: {after}\n")
    assert [(task.id, task.title) for task in plan.tasks] == [(f"task-{n}", "T") for n in (1, 2, 3)]
    assert plan.tasks[2].after == ["task-1", "task-2"]


@pytest.mark.parametrize("typed", ["# Task 2: B", "# b: B", "##b: B", "##Task 2: B", "b: B\n----", "## Task two: B"])
def test_a_task_with_the_wrong_heading_is_refused(typed):
    assert_refused(f"{GATE}## a: A\n\nDo it.\n\n{typed}\n", typed, "`##|Use up to")


PROSE = [
    *("After the change, nothing else may break.", "Check that the rows add up.", "With care, remove the old code."),
    *("Model the rows as records.", "Hold the lock while writing.", "Manual edits are lost.", "Budget for two passes."),
    *("Gate the feature behind a flag.", "Setup is described in the README.", "Review the old code first."),
    *("check the rows and add them up", "after that, tidy up", "Depends on how the rows are stored.", "Test it well."),
    *("Note: mind the tabs.", "Run `make test` to see it fail.", "Before: it crashes\nAfter: it prints a table"),
    *("Review: keep the diff small", "Tests: cover the empty file", "- Test: `tests/test_a.py`", "https://example.com"),
    *(
        "### Checks\n\n- The rows add up",
        "### Setup\n\nRead the README first.",
        "| Before | After |\n|--|--|\n| a | b |",
    ),
    *("```yaml\njobs:\n  check: make a\n```", "> From the issue:\n> check: make a", "<!-- check: make a -->"),
    *("Protect the file with a lock.", "Workers must not push.", "check\\: make a", "Go on.\n\n---\n\nThen stop."),
    *(
        "Do it.\n\nModel: a row has many cells",
        "Do it.\n\nRequires: Python 3.11",
        "Do it.\n\nAfter: the rows are sorted",
    ),
    *("Do it.\n\nBudget: keep it under 5 ms", "Do it.\n\n- Manual: describe the new flag", "Do it.\n\nChunk: 4096"),
]


@pytest.mark.parametrize("prose", PROSE)
def test_prose_may_begin_with_the_word_of_a_key(prose):
    plan = parse(f"{GATE}\n{prose}\n\n{OTHERS}## tree: Build\n\n{prose}\n")
    task = plan.tasks[-1]
    assert (plan.brief, task.body, task.check, task.after, plan.warnings) == (prose, prose, None, [], [])


def test_prose_may_repeat_what_the_keys_say():
    prose = "This depends on lexer.\n\nAfter lexer lands, go on.\n\nVerify: `make a`"
    plan = parse(with_task(f"after: lexer\ncheck: make a\n{prose}"))
    assert (plan.tasks[-1].body, plan.warnings) == (prose, [])


@pytest.mark.parametrize("prose", ["After lexer lands, go on.", "Do it.\n\nCheck: that the rows add up"])
def test_prose_that_sounds_like_a_key_is_pointed_out(prose):
    plan = parse(with_task(prose))
    assert plan.tasks[-1].body == prose and "prose" in plan.warnings[0]
