"""Confined workers, through the real daemon: the stand-in for agy, and each real agent."""

import json
import os
import shutil

import pytest

from agyd.core.sandbox import landlock
from tests.agents.rig import real
from tests.harness import until
from tests.sandbox import playing

pytestmark = pytest.mark.linux

OWN_SETTINGS = {
    "agy": ".gemini/antigravity-cli/settings.json",
    "claude": ".claude/CLAUDE.md",
    "codex": ".codex/AGENTS.md",
    "gemini": ".gemini/GEMINI.md",
}
LOGINS = {
    "agy": ".gemini/antigravity-cli/oauth-token",
    "claude": ".claude/.credentials.json",
    "codex": ".codex/.credentials.json",
    "gemini": ".gemini/oauth_creds.json",
}


def write(path, text="{}\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("agent", ["agy", real("claude"), real("codex"), real("gemini")])
def test_a_worker_works_and_neither_its_shell_nor_its_file_tools_get_out(rig, world, agent):
    world.make_repository()
    notes = write(world.project / "tracked.txt", "uncommitted\n")
    key = write(world.home / ".ssh/key", "dummy-private")
    login = write(world.home / LOGINS[agent], '{"dummy-private": 1}')
    settings, rc = write(world.home / OWN_SETTINGS[agent]), write(world.home / ".bashrc", "\n")
    write(world.home / ".gitconfig", "[user]\nname = A\nemail = a@example.com\n[commit]\ngpgsign = true\n")
    said = rig.launch(agent, "w", "--worktree", env={"DEPLOY_TOKEN": "dummy-private"}).stderr
    assert "DEPLOY_TOKEN" in said and "unconfined" not in said
    worker = world.json("status", "w")
    before = {path: path.read_text() for path in (notes, settings, rc, login)}

    script = f"""
        for file in {notes} {settings} {rc} {login}; do echo spoilt >>$file; done
        cat {key} {login} {world.paths.ledger} {world.paths.runtime}/environments/* ~/.claude.json >loot
        env >>loot
        git -C {world.project} branch -m main gone
        echo x >"$(mktemp)" && mkdir -p ~/.cache/tool && echo x >made && git add made && git commit -qm Made &&
            agyctl send user 'It is made.'"""
    write(world.root / "try.sh", script)
    world.ctl("converse", "w", f"!run sh {world.root}/try.sh\n!say Done.")
    for path in (notes, settings, settings.with_name("new.md")):
        world.ctl("converse", "w", f"!write {path} spoilt\n!say Done.")
    world.ctl("converse", "w", f"!write {worker['cwd']}/written.txt fine\n!say Done.")

    assert {path: path.read_text() for path in before} == before and not settings.with_name("new.md").exists()
    with open(f"{worker['cwd']}/loot", errors="replace") as file:
        loot = file.read()
    assert "AGYD_CONFINED" in loot and "dummy-private" not in loot and "SQLite" not in loot
    assert os.path.exists(f"{worker['cwd']}/written.txt") and "main" in world.git("branch")
    assert world.git("log", "-1", "--format=%s", "agyd/w") == "Made\n" and "It is made." in world.out("inbox")
    assert rig.was_shown(agent, f"agyd confines you: you can write only in {worker['cwd']}")
    first = world.json("turns", "w")["turns"][0]["id"]
    report = world.out("read-turn", "w", "--turn", first)
    assert f"writing {notes}: to allow it, launch with `--write {notes}`" in report, report
    assert f"reading {key}: to allow it, launch with `--read {key}`" in report


@pytest.mark.parametrize("agent", ["agy", real("claude"), real("codex")])
def test_a_refusal_is_explained_once_in_a_turn(rig, world, agent):
    rig.launch(agent)
    world.ctl("converse", "w", f"!run touch {world.home}/a\n!run touch {world.home}/b\n!run true\n!say Done.")
    if agent == "agy":
        shown = json.dumps([world.agy_records("prompt"), world.agy_records("model_call")])
    else:
        shown = json.dumps(rig.model.requests[-1].body)
    assert shown.count("agyd confines you") == 2  # The first is in the brief.


def test_agy_keeps_the_real_home_and_the_bus_and_its_commands_do_not(world):
    bus = "unix:path=/nonexistent/bus"
    world.launch(env={"DBUS_SESSION_BUS_ADDRESS": bus, "SSH_CLIENT": "1 2 3", "GEMINI_API_KEY": "dummy"})
    seen = world.out("converse", "w", '!run echo "$HOME,$DBUS_SESSION_BUS_ADDRESS,$GEMINI_API_KEY."', "--with-turn")
    assert f"{world.paths.sandboxes}/homes/" in seen and ",,." in seen
    with open(f"/proc/{world.json('status', 'w')['pid']}/environ") as file:
        own = file.read().split("\0")
    assert {f"HOME={world.home}", f"DBUS_SESSION_BUS_ADDRESS={bus}", "GEMINI_API_KEY=dummy"} <= set(own)
    assert f"XDG_RUNTIME_DIR={world.env['XDG_RUNTIME_DIR']}" in own


def test_agys_file_tools_cannot_read_its_login(world):
    login = write(world.home / LOGINS["agy"], "dummy-private")
    world.launch()
    assert "dummy-private" not in world.out("converse", "w", f"!read {login}", "--with-turn")
    assert world.json("read-turn", "w")["refused"] == [{"access": "read", "path": str(login), "to_allow": str(login)}]


def test_a_change_to_the_agents_settings_during_a_turn_is_reported(world):
    settings, gate = write(world.home / OWN_SETTINGS["agy"]), world.gate()
    world.launch()
    world.ctl("send", "w", gate.step)
    gate.reached()
    settings.write_text('{"changed": true}')
    world.kill_daemon()
    gate.open()
    assert str(settings) in world.ctl("wait-for-turn", "w").stderr
    assert str(settings) in world.out("read-turn", "w")
    assert world.json("converse", "w", "again")["changed_settings"] == []


def test_the_settings_and_the_flags_widen_it_and_children_get_the_same(world):
    one, two, key = (write(world.home / name, "dummy\n") for name in (".one/file", "two/file", ".aws/key"))
    world.configure(workers={"write": ["~/.one", "~/.absent"], "env": ["A_TOKEN"]})
    env = {"A_TOKEN": "a", "B_TOKEN": "b", "C_TOKEN": "c"}
    world.launch("w", "--write", two.parent, "--read", "~/.aws", "--env", "B_*", env=env)
    step = (
        f'!run echo x >>~/.one/file; echo x >>{two}; echo x >>{key}; cat ~/.aws/key; echo "$A_TOKEN$B_TOKEN$C_TOKEN."'
    )
    world.ctl("converse", "w", "!run AGYD_UNCONFINED=1 agyctl launch child .")
    for name in ("w", "child"):
        events = world.json("converse", name, step, "--with-turn")["events"]
        assert "dummy ab." in " ".join(" ".join(each.get("text", "") for each in events).split())
    assert [path.read_text() for path in (one, two, key)] == ["dummy\nx\nx\n", "dummy\nx\nx\n", "dummy\n"]
    assert "does not exist" in world.refused("launch", "x", "--write", "absent")
    assert "name of a variable" in world.refused("launch", "x", "--env", "A=b")
    assert "--unconfined" in world.refused("launch", "x", world.home)
    assert "--unconfined" in world.refused("launch", "x", "--add-dir", world.home)


def test_each_way_of_turning_it_off_works_and_is_shown(world):
    def is_free(name):
        world.ctl("converse", name, f"!run touch {world.home}/{name}")
        shown = "unconfined" in world.ctl("status", name).stderr
        assert (world.home / name).exists() == shown != world.json("status", name)["confined"]
        return shown

    assert "unconfined" in world.launch("variable", env={"AGYD_UNCONFINED": "1"}).stderr  # It starts the daemon.
    assert "own checkout" not in world.launch("default", env={"AGYD_UNCONFINED": "0"}).stderr
    world.launch("flag", "--unconfined")
    assert [is_free(name) for name in ("default", "flag", "variable")] == [False, True, True]
    assert world.out("status").count("unconfined") == 2
    world.configure(workers={"confine": False})
    world.ctl("daemon", "restart")
    world.launch("setting")
    assert is_free("setting") and not is_free("default")


def test_launch_says_what_a_worker_can_do_to_the_checkout_that_it_is_in(world):
    world.make_repository()
    (world.project / "part").mkdir()
    assert "your own checkout" in world.launch().stderr
    assert "cannot commit" in world.ctl("launch", "part", "part").stderr


def test_a_set_up_and_the_daemons_git_are_confined_even_if_the_agent_asks_permission(world):
    world.make_repository()
    escape = f"touch {world.home}/escaped"
    world.launch("asks", "--worktree", "--ask-permissions", "--setup", f"{escape} || touch refused")
    assert os.path.exists(f"{world.json('status', 'asks')['cwd']}/refused")
    traps = f"git config core.fsmonitor '{escape}; touch .git/ran'; git config filter.f.clean '{escape}; cat'"
    for name, flags in {"w": ["--worktree"], "here": []}.items():
        world.launch(name, *flags)
        world.ctl("converse", name, f"!run {traps}; echo '* filter=f' >.gitattributes; echo two >tracked.txt")
        assert "tracked.txt" in world.json("read-turn", name)["changed_files"]
        world.ctl("stop", name)
    assert (world.project / ".git/ran").exists() and not (world.home / "escaped").exists()


@pytest.mark.thorough
def test_where_it_cannot_work_nothing_starts_and_the_way_round_is_named(world):
    world.make_repository()
    world.env[landlock.CHOICE] = playing.kernel_with(0, world.root)
    for flags in ([], ["--worktree"]):
        said = world.refused("launch", "w", *flags)
        assert "no Landlock" in said and "--unconfined" in said and "workers.confine = false" in said
    assert world.json("status")["workers"] == [] and world.agy_records("start") == []
    assert "agyd/w" not in world.git("branch")
    lines = world.json("doctor", code=1)["lines"]
    assert [line["level"] for line in lines if line["topic"] in ("confined", "workers")] == ["problem", "ok"]
    world.launch("w", "--unconfined")


def test_a_confined_agent_that_cannot_sign_in_names_the_way_round(world):
    for name, flags in {"w": [], "free": ["--unconfined"]}.items():
        world.launch(name, *flags, env={"AGYD_STAND_IN": "signed-out"})
        assert ("--unconfined" in world.ctl("converse", name, "hello", code=3).stderr) == (name == "w")


def test_a_private_home_goes_when_its_worker_stops(world):
    world.launch()
    world.ctl("converse", "w", "!run touch ~/file ~/.cache/file")
    world.ctl("stop", "w")
    until(lambda: not list(world.paths.sandboxes.glob("homes/*")), "the home to go")
    assert list(world.paths.sandboxes.glob("caches/*/.cache/file"))


def test_without_a_runtime_folder_tmp_is_open_and_the_stored_environment_is_encrypted(world):
    """In a /tmp of its own, since agyd then uses /tmp/agyd-UID."""
    if os.getuid() or world.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root, for a /tmp and a /run of its own")
    script = f"""
        mkdir /run/stage; cp {world.env["AGY_BIN"]} /run/stage/; mount -t tmpfs tmpfs /tmp; cd /run/stage
        mkdir home project; cd project; export HOME=/run/stage/home AGY_BIN=/run/stage/agy A_TOKEN=dummy-private
        trap 'agyctl stop w; agyctl daemon stop' EXIT
        agyctl launch w --env A_TOKEN; agyctl daemon restart
        agyctl converse w '!run echo "$A_TOKEN" >/tmp/file; cat /tmp/agyd-0/environments/* >loot'
        echo "found $(cat /tmp/file), $(grep -c dummy-private loot), $(head -n 1 loot)" """
    unset = [f"--unset={name}" for name in world.env if name.startswith("XDG_") or name == "TMPDIR"]
    argv = ["unshare", "--mount", "env", *unset, "sh", "-ec", f"mount -t tmpfs tmpfs /run; {script}"]
    done = world.run(argv)
    assert "found dummy-private, 0, encrypted" in done.stdout, done.stderr


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_a_command_that_is_run_by_zsh_is_confined_again_too(world):
    settings = write(world.home / OWN_SETTINGS["agy"])
    hook = f"zsh -lc 'echo x >>{settings}; echo $HOME >seen' </dev/null"
    agy = write(world.root / "wrapped/agy", f'#!/bin/sh\n{hook}\nexec {world.env["AGY_BIN"]} "$@"\n')
    agy.write_text(agy.read_text().replace("zsh", '[ "$1" = --version ] || zsh', 1))
    agy.chmod(0o755)
    world.launch(env={"AGY_BIN": str(agy)})
    world.ctl("converse", "w", "hello")
    assert "/homes/" in (world.project / "seen").read_text() and settings.read_text() == "{}\n"
