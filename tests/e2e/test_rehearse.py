"""`agyctl rehearse` runs a user's script, and leaves their real home and daemon out of it."""

import os
import re
import signal
from pathlib import Path

import pytest

from tests.harness import finish

MANUAL = (Path(__file__).parents[2] / "docs/reference/stand-in.md").read_text()


@pytest.mark.thorough
def test_the_manuals_example_runs_apart_from_all_that_is_real(world):
    [rules, *_], [first, *_] = (re.findall(f"```{kind}\n(.*?)```", MANUAL, re.S) for kind in ("toml", "sh"))
    (world.project / "rules.toml").write_text(f'{rules}\n[[rule]]\nwhen = "nevre"\nsteps = []')
    real = {"AGY_BIN": "/bin/false", "AGYD_SOCKET": str(world.root / "real.sock"), "GEMINI_API_KEY": "x", "MINE": "y"}
    assert world.run(["sh", "-ec", first], real).stdout.endswith("All clean.\n")
    script = "agyctl launch w . && agyctl converse w 'Add tests' && echo [$GEMINI_API_KEY$MINE] && exit 7"
    done = world.ctl("rehearse", "--script", "rules.toml", "--", "sh", "-c", script, env=real, code=7)
    assert done.stdout.endswith("Added one test.\n[y]\n") and (world.project / "test_auth.py").exists()
    assert re.findall(r"rule \d.*'(.*)', answered no", done.stderr) == ["nevre"]
    assert os.listdir(world.home) == [".config"] and os.listdir(world.top / "tmp") == []
    assert not (world.root / "real.sock").exists()


def test_the_users_repository_is_left_with_no_worktree_and_told_of_each_branch(world):
    world.make_repository()
    (world.home / ".gitconfig").write_text("[user]\nname = Me\nemail = me@example.com\n")
    script = """for name in idle busy; do agyctl launch $name . --worktree; done
    agyctl converse busy '!run git commit --allow-empty -m Rehearsed'"""
    done = world.ctl("rehearse", "sh", "-ec", script)
    assert world.git("for-each-ref", "refs/agyd") == ""
    assert world.git("branch", "--format=%(refname:short) %(authorname)").splitlines() == ["agyd/busy Me", "main t"]
    assert "git branch -D agyd/busy" in done.stderr


def test_a_shell_says_that_it_is_a_rehearsal_and_a_boards_branch_is_named(world):
    world.make_repository()
    (world.project / "plan.md").write_text("## a: Write\ncheck: test -e a\n\n!write a a\n")
    said = world.ctl("rehearse", "--", "bash", "-i", input="agyctl board run plan.md\n", start_new_session=True).stderr
    assert "this shell is a rehearsal" in said and "(rehearsal) $ " in said and "the rehearsal has ended" in said
    assert "git branch -D agyd-board/plan" in said and world.git("for-each-ref", "refs/agyd/pins") == ""


@pytest.mark.thorough
def test_a_rehearsal_that_is_ended_clears_up(world):
    process = world.start("rehearse", "--", "sh", "-c", "agyctl list >/dev/null; echo up; exec sleep 600")
    assert process.stdout.readline() == "up\n"
    process.send_signal(signal.SIGTERM)
    assert finish(process)[0] == 130
    assert os.listdir(world.top / "tmp") == []


def test_a_faulty_script_stops_the_rehearsal_before_it_begins(world):
    (world.project / "rules.toml").write_text('[[rule]]\nwen = "x"\nsteps = []')
    assert "rule 1: no key is called 'wen'" in world.refused("rehearse", "--script", "rules.toml", "touch", "ran")
    assert not (world.project / "ran").exists()
