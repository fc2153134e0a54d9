"""The manual says what the product does."""

import re
import sys
import typing
from pathlib import Path

import pytest

from agyd.core.settings import Settings, load_settings
from agyd.protocol.workers import EventType, Reason

TOP = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (TOP / "docs" / page).read_text(), re.M | re.S)


def test_the_settings_shown_are_the_defaults(tmp_path):
    (tmp_path / "config.toml").write_text(shown := blocks("configuration.md", "toml")[0])
    defaults = Settings()
    assert load_settings(tmp_path / "config.toml") == defaults
    assert [
        key for table in (defaults.workers, defaults.mesh) for key in table.__struct_fields__ if key not in shown
    ] == []


def test_every_reason_and_event_is_listed():
    page = (TOP / "docs/workers.md").read_text()
    assert [word for word in (*typing.get_args(Reason), *typing.get_args(EventType)) if f"`{word}`" not in page] == []


def test_the_python_examples_run(world):
    done = world.run([sys.executable, "-W", "error", "-c", "\n".join(blocks("python.md", "python"))], cwd=world.root)
    assert (done.stderr, done.stdout.count("You said")) == ("", 3)


@pytest.mark.parametrize("page", [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
