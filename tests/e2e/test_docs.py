"""The manual says what the product does."""

import re
import sys
import typing
from pathlib import Path

import pytest

from agyctl.mcp.catalogue import TOOLS
from agyctl.mcp.tool import schema_of
from agyctl.methods import Methods
from agyd.cli.show_workers import STANDINGS
from agyd.core.settings import Settings, load_settings
from agyd.plans.parser import parse
from agyd.protocol.errors import AgydError
from agyd.protocol.workers import EventType, Reason, Standing

TOP = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (TOP / "docs" / page).read_text(), re.M | re.S)


def test_the_settings_shown_are_the_defaults(tmp_path):
    (tmp_path / "config.toml").write_text(shown := blocks("reference/settings.md", "toml")[1])
    defaults = Settings()
    assert load_settings(tmp_path / "config.toml") == defaults
    assert [
        key for table in (defaults.workers, defaults.mesh) for key in table.__struct_fields__ if key not in shown
    ] == []


def test_every_example_of_settings_loads(tmp_path):
    for block in blocks("reference/settings.md", "toml"):
        (tmp_path / "config.toml").write_text(block)
        load_settings(tmp_path / "config.toml")


def test_every_mcp_tool_is_listed_with_its_arguments():
    rows = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", (TOP / "docs/reference/mcp.md").read_text(), re.M))
    listed = {name: set(re.findall(r"`(\w+)`", arguments)) for name, arguments in rows.items()}
    assert listed == {name: set(schema_of(tool)["properties"]) for name, tool in TOOLS.items()}


def test_every_state_reason_and_event_is_listed():
    page = (TOP / "docs/reference/workers.md").read_text()
    states = [STANDINGS[each] for each in typing.get_args(Standing)]
    assert [
        word for word in (*states, *typing.get_args(Reason), *typing.get_args(EventType)) if f"`{word}`" not in page
    ] == []


def test_every_method_and_error_of_the_client_is_listed():
    named = set(re.findall(r"`(\w+)", (TOP / "docs/reference/python.md").read_text()))
    errors = [word for kind in AgydError.__subclasses__() for word in (kind.__name__, kind.code)]
    assert {name for name in (*vars(Methods), *errors) if not name.startswith("_")} - named == set()


def test_the_python_examples_run(world):
    world.make_repository()
    (world.project / "plan.md").write_text("## a: Write\ncheck: test -e a.txt\n\n!write a.txt a\n")
    done = world.run(
        [sys.executable, "-W", "error", "-c", "\n".join(blocks("reference/python.md", "python"))], cwd=world.top
    )
    assert (done.stderr, done.stdout.count("You said")) == ("", 3)
    assert done.stdout.endswith("All landed on agyd-board/plan\n")


def test_the_plan_in_the_guide_is_read_as_it_is_meant():
    plan = parse(blocks("guides/plans.md", "markdown")[0])
    assert (plan.options.gate, [task.after for task in plan.tasks]) == ("uv run pytest -q", [[], ["lexer"]])


def test_the_guides_can_be_read_in_an_hour():
    pages = [TOP / "docs/install.md", TOP / "docs/tutorial.md", *TOP.glob("docs/guides/*.md")]
    assert sum(len(page.read_text().split()) for page in pages) <= 12_000


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", sorted([*TOP.glob("*.md"), *TOP.glob("docs/**/*.md")]), ids=lambda page: str(page.relative_to(TOP))
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_files_named_for_contributors_exist(page):
    named = re.findall(r"`((?:agyd|agyctl|hooks|tests)/[\w./]+)`", (TOP / page).read_text())
    assert named and [path for path in named if not (TOP / path).exists()] == []
