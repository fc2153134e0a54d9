"""agyctl in odd but real surroundings."""

import os

import pytest

from agyctl import __main__ as local
from agyctl import entry
from agyd.protocol.errors import ProtocolError


def shell(world, script):
    done = world.run(["sh", "-c", script], timeout=20)
    assert "Traceback" not in done.stderr and "bug" not in done.stderr, done.stderr
    return done


@pytest.mark.each_client
def test_a_deleted_folder_is_never_taken_for_another(world):
    done = shell(world, "mkdir gone; cd gone; rmdir ../gone; agyctl status w && agyctl launch w")
    assert (done.returncode, done.stdout) == (1, "gone\n") and "not a folder" in done.stderr


@pytest.mark.each_client
def test_closed_descriptors_are_never_confused_with_the_socket(world):
    done = shell(world, "agyctl launch w 2>&- && agyctl converse w hi 2>&-")
    assert done.returncode == 0 and done.stdout.endswith("You said: hi\n")
    assert "empty" in shell(world, "agyctl send w - <&-").stderr
    assert "cannot print" in shell(world, "agyctl status w >&-").stderr


def test_a_path_that_is_not_utf8_is_refused_with_its_cause(world):
    latin = world.root / os.fsdecode(b"caf\xe9")
    latin.mkdir()
    (world.root / "link").symlink_to(latin)
    assert "UTF-8" in world.refused("launch", "w", cwd=latin)
    assert "UTF-8" in world.refused("launch", "w", world.root / "link")
    assert "UTF-8" in world.refused("launch", "w", env={"AGY_WORKER_DIR": str(latin)})
    assert world.out("status", "w") == "gone" and not list(latin.iterdir())


def test_a_command_that_an_older_daemon_does_not_know_is_no_success(monkeypatch):
    monkeypatch.setattr(entry, "run", lambda argv, starter: None)
    with pytest.raises(ProtocolError, match="daemon restart"):
        local.run(["send", "w", "hi"])


def test_a_change_inside_a_submodule_that_was_already_dirty_is_seen(world):
    world.make_repository()
    world.git("clone", "-q", ".", "inner")
    world.git("submodule", "add", "./inner")
    world.git("commit", "-qm", "Add it")
    (world.project / "inner/tracked.txt").write_text("mine\n")
    world.launch()
    assert world.json("converse", "w", "!run echo 2 >> inner/tracked.txt")["changed_files"] == ["inner"]
    assert world.json("converse", "w", "hi")["changed_files"] == []


@pytest.mark.each_client
def test_pipes_that_another_program_made_non_blocking_cut_nothing(world):
    world.launch()
    (stdin, feed), (drain, stdout) = os.pipe(), os.pipe()
    os.set_blocking(stdin, False), os.set_blocking(stdout, False)
    caller = world.start("converse", "w", "-", stdin=stdin, stdout=stdout)
    os.close(stdin), os.close(stdout)
    with open(feed, "w") as prompt:
        prompt.write(f"!say {'x' * 150_000}")
    with open(drain) as reply:
        assert (reply.read().count("x"), caller.wait()) == (150_000, 0)


def test_stop_keeps_a_worktree_that_another_worker_is_in(world):
    world.make_repository()
    folder = world.json("launch", "author", "--worktree")["cwd"]
    world.ctl("launch", "reviewer", folder)
    assert "reviewer" in world.ctl("stop", "author").stderr and os.path.isdir(folder)


def test_a_worker_may_not_wait_for_its_own_answer(world):
    world.launch("w", "--unconfined")  # A confined one is refused sooner.
    assert "its own turn" in world.out("converse", "w", "!run agyctl converse w again 5", "--with-turn")
    assert len(world.prompts()) == 1
