"""A worker works in its own folder, although agy picks whichever of its workspaces sorts first."""

import json
import os
import shlex

from agyd.testing import stand_in

WORK = "!run touch by-command\n!write by-tool x"
# Below the world's root, which also has the state folder in `home` and the temporary folder in `tmp`.
PROJECTS = {"early": "A/über", "usual": "home/project", "late": "~~/zoo"}


def made(folder):
    folder.mkdir(parents=True)
    return folder


def test_work_lands_in_the_project_wherever_it_and_the_added_folders_sort(world):
    added = [made(world.root / name) for name in ("A/été", "home/lib", "home/Docs", "~~/~zzz")]
    relative = lambda project: os.path.relpath(added[2], project)  # noqa: E731
    agyd = world.client()
    for name, path in PROJECTS.items():
        project = made(world.root / path)
        ours = ["--add-dir", added[0], "--add-dir", added[3]]
        theirs = ["--add-dir", added[1], f"-add-dir={relative(project)}"]
        world.ctl("launch", name, project, *ours, "--", *theirs, cwd=project)
        hook = {"Stop": [{"command": "cat > payload"}]}
        (made(project / ".agents") / "hooks.json").write_text(json.dumps({"theirs": hook}))
        assert agyd.converse(name, WORK).ok
        assert sorted(os.listdir(project)) == [".agents", "by-command", "by-tool"], name
        workspaces = json.loads((project / ".agents/payload").read_text())["workspacePaths"]
        reached = [os.path.realpath(folder) for folder in workspaces]
        assert set(map(str, added)) <= set(reached) and reached.count(str(project)) == 1, name
        assert agyd.stop(name).cwd == str(project)
    assert [os.listdir(folder) for folder in added] == [[]] * len(added)
    assert agyd.governor_report().passed == 2 * len(PROJECTS)  # agyd's own hooks ran, once for each call.


def test_rules_about_paths_hold_through_the_links_that_arrange_the_order(world):
    project, lib = made(world.root / PROJECTS["late"]), made(world.home / "lib")
    (cases := made(project / "benchmarks") / "cases.json").write_text("[1]")
    world.git("init", "-q", cwd=project)
    world.ctl("launch", "w", project, "--add-dir", lib)
    turn = world.client().converse("w", "!write benchmarks/cases.json []\n!run rm -r benchmarks\n!write note x")
    assert cases.read_text() == "[1]"
    assert (turn.ok, turn.changed_files) == (True, ["note"])
    assert world.json("governor", "report")["denied"] == 2


def test_an_agy_that_works_elsewhere_is_stopped_before_it_does_anything(world):
    elsewhere = made(world.root / "!elsewhere")
    script = f'shift; exec {shlex.quote(world.env["AGY_BIN"])} "$@" --add-dir {shlex.quote(str(elsewhere))}'
    world.env["AGY_BIN"] = str(stand_in.write_launcher(world.root / "wayward", ["sh", "-c", script, "sh"]))
    world.launch("w")
    turn = world.json("converse", "w", WORK, code=3)
    assert turn["reason"] == "wrong_folder" and str(elsewhere) in turn["detail"]
    assert os.listdir(elsewhere) == os.listdir(world.project) == []


def test_work_that_an_earlier_release_left_in_the_hooks_folder_survives_stop(world):
    world.launch("w")
    world.ctl("converse", "w", "hello")
    [folder] = (world.paths.state / "workers/w").iterdir()
    (work := made(folder / "hooks/src") / "auth.py").write_text("a night's work")
    done = world.ctl("stop", "w")
    assert work.read_text() == "a night's work"
    assert str(folder / "hooks") in done.stdout + done.stderr
    world.ctl("daemon", "restart")
    world.ctl("prune")
    assert work.exists()


def test_the_paths_by_which_a_worker_knew_its_folders_outlast_it_and_only_those(world):
    lib = made(world.home / "lib")
    for name in ("usual", "late"):
        project = world.root / PROJECTS[name]
        hook = {"Stop": [{"command": "cat > payload"}]}
        (made(project / ".agents") / "hooks.json").write_text(json.dumps({"theirs": hook}))
        world.ctl("launch", name, project, "--add-dir", lib)
        world.ctl("converse", name, "hi"), world.ctl("stop", name)
        known = json.loads((project / ".agents/payload").read_text())["workspacePaths"]
        assert {os.path.realpath(path) for path in known if os.path.lexists(path)} == {str(project), str(lib)}


def test_a_branch_that_cannot_follow_its_worker_is_reported_with_a_command_that_works(world):
    world.make_repository()
    world.launch("w", "--worktree")
    world.git("switch", "-q", "agyd/w")
    commit = "git add new && git -c user.name=t -c user.email=t@example.com commit -qm New"
    said = world.ctl("converse", "w", f"!write new x\n!run {commit}").stderr
    assert "agyd/w was not moved" in said and "checked out" in said and not (world.project / "new").exists()
    assert world.run(["sh", "-c", said.split("`")[1]]).returncode == 0 and (world.project / "new").exists()
