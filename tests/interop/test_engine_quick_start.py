"""The README's quick start, typed as written, on Google's real engine with a scripted model."""

import os
import re
from pathlib import Path

import pytest

from tests.engine import ScriptedModel, call, install, run

README = Path(__file__).parents[2] / "README.md"
thorough = pytest.mark.thorough


def quick_start():
    blocks = re.findall(r"```sh\n(.*?)```", README.read_text(), re.S)
    return next(block for block in blocks if block.startswith("agyctl launch auth ~/project\n"))


def write_where_told(request):
    """A model names files in full, from the working folder that the engine has told it."""
    folder = request.tool_results[-1].split("<")[-1].split(">")[0]
    return call("write_to_file", TargetFile=f"{folder}/test_auth.py", CodeContent="x", Overwrite=True, Description="A")


@pytest.mark.parametrize(
    ("plugin", "path", "flags"),
    [
        (False, "~/project", ""),
        (True, "~/project", "--worktree --add-dir ~/lib"),
        pytest.param(True, "~/project", "", marks=thorough),
        pytest.param(True, "~/project", "--add-dir ~/lib", marks=thorough),
        pytest.param(False, "~/project", "--worktree", marks=thorough),
        pytest.param(False, "~/project", "--add-dir ~/lib", marks=thorough),
        pytest.param(False, "~/project", "-- --add-dir ~/lib", marks=thorough),
        pytest.param(False, "~/über", "--add-dir ~/été", marks=thorough),
        pytest.param(False, "~/../zoo", "--add-dir ~/lib", marks=thorough),
    ],
)
@pytest.mark.thorough
def test_the_files_are_left_in_the_project(world, plugin, path, flags):
    world.project = (world.home / path.removeprefix("~/")).resolve()
    for folder in (world.project, world.home / "lib", world.home / "été"):
        folder.mkdir()
    world.make_repository()
    if plugin:
        world.ctl("install")
    script = [run("touch auth.py"), "Refactored.", run('echo "<$PWD>"'), write_where_told, "Added tests."]
    with ScriptedModel(script) as model:
        world.env["AGY_BIN"] = str(install(world.root / "engine", model.url))
        typed = quick_start().replace("~/project", f"{path} {flags}".strip())
        done = world.run(["sh", "-ec", typed], cwd=world.home)
    assert done.returncode == 0, done.stderr
    assert all(said in done.stdout for said in ("Refactored.", "Added tests.", "agy --conversation"))
    folder = Path(world.json("status", "auth")["cwd"])
    assert (folder == world.project) == ("--worktree" not in flags)
    assert world.json("governor", "report")["passed"] == 3
    world.ctl("stop", "auth")
    assert sorted(os.listdir(folder)) == [".git", "auth.py", "test_auth.py", "tracked.txt"]
    assert list(world.top.rglob("auth.py")) == [folder / "auth.py"]
