"""What agents may read of a forge's text, and what a forge may show of agents' text."""

import re

import pytest
from markdown_it import MarkdownIt

from agyd.board.model.states import Landed
from agyd.board.model.task import Task
from agyd.board.pulls import description
from agyd.forge import visible_text
from agyd.plans.model import Options, Plan, TaskSpec
from agyd.protocol.board import Board, BoardTask, Criterion


@pytest.mark.parametrize(
    "hidden",
    [
        "<!-- SECRET -->",
        "text <!-- SECRET --> text",
        "<!--\n\nSECRET",
        "[//]: # (SECRET)",
        "[^unused]: A SECRET footnote.",
        "![SECRET](a.png)",
        '[a link](https://example.com/SECRET "SECRET")',
        '<img alt="SECRET" src="a.png">',
        '<div title="SECRET',
        "<div hidden><div>SECRET</div>SECRET</div>",
        '<span style="display:none">SECRET</span>',
        "<script>SECRET</script>",
        "<?SECRET ?>",
        "<![CDATA[SECRET]]>",
        "<div><![odd[ SECRET",
        "```python SECRET\ncode\n```",
        "```SECRET\ncode\n```",
        "| a |\n|---|\n| b | SECRET |",
        "".join(chr(0xE0000 + ord(each)) for each in "SECRET"),
        "&#xE0053;\u200b\u202e\ufe0f",
    ],
)
def test_what_a_page_would_hide_is_left_out(hidden):
    shown = visible_text.of_markdown(f"Before.\n\n{hidden}")
    assert shown.startswith("Before.") and "secret" not in shown.lower() and shown.isascii()


def test_what_a_page_shows_is_kept():
    text = (
        "Use `a<b>` & ~~not~~ é.\nSee https://example.com/a.\n\n- one\n  - two\n- [ ] three\n\n"
        "Steps:\n\n3. three\n   1. first\n   2. second\n4. four\n   - more\n\n"
        "```suggestion\n  <!-- code -->\n\n  x\n```\n\n> Theirs\n\nThe end"
    )
    assert visible_text.of_markdown(text) == text


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("| in | out |\n|:--|--:|\n| 1 | one |", ["| in | out |", "| 1 | one |"]),
        ("1. Loose\n\n1. items", ["1. Loose", "2. items"]),
        ("Round it.[^1]\n\n[^1]: Upwards.", ["Round it.[1]", "Upwards."]),
        ("Why a List<Object> here?", ["Why a List", "follows an unclosed `<object>`"]),
    ],
)
def test_no_text_is_lost_in_silence(text, parts):
    assert [each for each in parts if each not in visible_text.of_markdown(text)] == []


def test_a_log_ends_at_its_last_error():
    log = "\ufeff2026-01-01T00:00:00.1234567Z \x1b[31mFAILED\x1b[0m\r\n2026-01-01T00:00:01Z ##[error]Exit 1\nClean up\n"
    assert visible_text.of_log(log) == "FAILED\n##[error]Exit 1"


def report_of(text, tasks=1):
    specs = [TaskSpec(f"t{number}", text) for number in range(tasks)]
    records = {spec.id: Task(spec, Landed(), description=text, commits=["c" * 40]) for spec in specs}
    shown = [BoardTask(spec.id, text, "landed", warnings=[text]) for spec in specs]
    criteria = [Criterion(1, text, "met", text)]
    board = Board("b", "", "", "", "ended", "", False, True, shown, "", criteria=criteria)
    return description.Report(board, Plan(Options(gate=text), "", specs), records, ["/my state/b-1", "/my app"], [])


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("in /my state/b-1/tasks/t0/src/a.py:3.", "in src/a.py:3."),
        ("cd /my app && /my app/run", "cd . && run"),
        ("PATH=/usr/me/bin:/tmp/me/x `~/me/notes.txt` file:///etc/me/y.", "PATH=…/bin:…/x `…/notes.txt` …/y."),
        ("cc -I/usr/me/include -L/tmp/me/lib", "cc -I…/include -L…/lib"),
        ("GET /api/users >/dev/null https://example.com/tmp/a src/usr/a", None),
    ],
)
def test_a_body_has_no_path_of_this_machine(text, left):
    assert report_of("").without_paths(text) == (left or text)
    assert not re.search("/my |/me/", report_of(text).text())


@pytest.mark.parametrize(
    "text",
    [
        "Fixes #7, thanks @someone ![x](https://example.com/x.png) <img src=x> GH-7",
        "a | b ` @someone \\`#7` `a`@someone`b` ``",
        "```\n````\n</details>\nFixes #7\n<!-- agyd writes up to here -->",
    ],
)
def test_agents_text_mentions_nobody_closes_nothing_and_loads_nothing(text):
    body = description.within("Mine.", report_of(text).text())
    page = MarkdownIt().enable("table").render(body)
    outside_code = re.sub(r"<code.*?</code>", "", page, flags=re.DOTALL)
    assert not re.search(r"@someone|#7|GH-7|<img|<a |https", outside_code) and page.count("</details>") == 1
    assert "Fixes #7" not in body  # A squash merge can make the body, code and all, its commit's message.
    assert description.within(f"{body}\nMore.", "New.") == description.within("Mine.", "New.") + "\nMore."


def test_a_large_boards_body_fits():
    assert len(report_of("long " * 500, tasks=300).text()) < 60_000


def test_an_issue_is_closed_only_by_all_of_its_work():
    def closed(*landed, criteria_are_met=True):
        texts = ["Closes #1.", "Closes #1 and #2\n\n> Closes #8\n\n```\nCloses #9\n```", "It closes #7 in part."]
        specs = [TaskSpec(f"t{number}", "", text) for number, text in enumerate(texts)]
        plan, included = Plan(Options(), "Closes #3", specs), [f"t{number}" for number in landed]
        return description.closed_issues(plan, map(Task, specs), included, criteria_are_met=criteria_are_met)

    assert [closed(0), closed(1), closed(0, 1), closed(0, 1, 2)] == [[], [2], [1, 2], [1, 2, 3]]
    assert closed(0, 1, 2, criteria_are_met=False) == [1, 2]
