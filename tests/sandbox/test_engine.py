"""Google's real engine, confined as agy is."""

import pytest

from tests.engine import call, run
from tests.interop.test_engine_workers import model, write  # noqa: F401
from tests.sandbox.test_workers import write as put

pytestmark = pytest.mark.linux


@pytest.mark.thorough
def test_it_keeps_the_real_home_and_its_tools_stay_in_the_folder_across_a_restart(world, model):  # noqa: F811
    world.configure(workers={"idle_timeout": 0})
    notes, settings = put(world.home / "notes", "mine"), put(world.home / ".gemini/antigravity-cli/settings.json")
    key, login = (put(world.home / name, "dummy-private") for name in (".ssh/key", ".gemini/antigravity-cli/token"))
    model.script += [
        run(f"echo $HOME >home; touch ~/own; echo x >>{notes}; echo x >>{settings}; cat {key} {login}"),
        *(write(path, "spoilt") for path in (notes, settings)),
        *(call("view_file", AbsolutePath=str(path)) for path in (key, login)),
        write(world.project / "written", "fine"),
        "first",
        "second",
    ]
    world.launch()
    assert world.out("converse", "w", "go") == "first" and world.out("converse", "w", "again") == "second"
    assert (notes.read_text(), settings.read_text()) == ("mine", "{}\n") and (world.project / "written").exists()
    assert "/sandbox/homes/" in (world.project / "home").read_text() and "dummy-private" not in model.requests[-1].text
    assert list(world.home.glob(".gemini/antigravity-cli/brain/*"))
