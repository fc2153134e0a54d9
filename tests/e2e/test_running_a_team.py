"""A person runs a team through agyctl alone: true status, a visible queue, history and plain errors."""

import json
import os
import pty
import re
import shlex
import shutil
import signal

import pytest

from tests.harness import until


def row(table, name):
    return next(line for line in table.splitlines() if line.startswith(f"{name} "))


def outcomes(world, *arguments):
    return [(turn["id"], turn["reason"] or turn["state"]) for turn in world.json("turns", *arguments)["turns"]]


def follow_advice_to_end_it(world, advice):
    world.ctl(*shlex.split(re.search(r"end it with `agyctl ([^`]+)`", advice)[1]))


def test_the_advice_after_a_timeout_or_ctrl_c_ends_our_turn_and_no_other(world):
    world.launch()
    gate = world.gate()
    ours_running = world.ctl("converse", "w", gate.step, "0.2s", code=124).stderr
    gate.reached()
    follow_advice_to_end_it(world, world.ctl("converse", "w", "second", "50ms", code=124).stderr)
    screen, terminal = pty.openpty()
    blocked = world.start("converse", "w", "third", stderr=terminal)
    os.close(terminal)
    with open(screen) as shown:
        assert "turn 3" in shown.readline()  # Others can see the turn before its sender has been told of it.
        blocked.send_signal(signal.SIGINT)
        assert blocked.wait() == 130
        follow_advice_to_end_it(world, shown.readline())
    assert outcomes(world)[0] == (1, "running") and world.json("status", "w")["queued"] == 0

    gate.open()
    world.ctl("wait-for-turn", "w", "--turn", 1)
    later = world.gate("later")
    world.ctl("send", "w", later.step)
    later.reached()
    follow_advice_to_end_it(world, ours_running)  # Too late for turn 1, and no harm to turn 4.
    later.open()
    world.ctl("wait-for-turn", "w")
    assert world.prompts() == [gate.step, later.step]


@pytest.mark.thorough
def test_the_table_says_why_each_worker_is_not_moving(world):
    agyd = world.client()
    for name in ("fine", "broken", "curious", "lent", "dry"):
        agyd.launch(name)
    world.launch("spent", "--budget", "1k")
    agyd.send("curious", "!run agyctl send user 'Which port?' --await-reply 5m >answer")
    prompts = {"fine": "hello", "broken": "!fail crash", "spent": "!tokens 900\n!run true\n!run true", "lent": "hi"}
    for name, prompt in prompts.items():
        agyd.converse(name, prompt)
    agyd.handoff("lent")
    until(lambda: agyd.status("curious").question)
    table = world.out("status")
    assert row(table, "fine").split()[1:3] == ["idle", "agy"] and "fail" not in row(table, "fine")
    assert re.search(r"^broken +failed .*crashed", table, re.M)
    assert re.search(r"^spent +over budget .*/1,000", table, re.M)
    assert re.search(r"^curious +asking .*Which port\?", table, re.M)
    assert re.search(r"^lent +by hand .*reclaim lent", table, re.M)

    world.ctl("send", "curious", "8080")
    world.ctl("wait-for-turn", "curious")
    assert "8080" in (world.project / "answer").read_text()

    agyd.converse("dry", "!fail quota 2h")
    world.ctl("send", "dry", "more")
    assert re.search(r"^dry +no quota .*until .*\d\d:\d\d", world.out("status"), re.M)
    assert world.out("status", "dry") == "idle"


def test_a_held_queue_can_be_seen_thinned_and_resumed_and_its_history_outlives_the_worker(world):
    world.make_repository()
    world.launch("w", "--on-failure", "hold")
    world.launch("other")
    gate = world.gate()
    for prompt in (f"{gate.step}\n!write half.txt x\n!fail crash", "unwanted", "!write done.txt x\n!say Finished."):
        world.ctl("send", "w", prompt)
    gate.open()
    assert "agyctl resume w" in world.out("wait")
    assert re.search(r"^w +paused .*resume w", world.out("status"), re.M) and world.out("status", "w") == "idle"
    assert outcomes(world) == [(1, "crashed"), (2, "queued"), (3, "queued")]
    assert world.out("cancel", "w", 2) == "Cancelled w turn 2"
    assert world.json("read-turn", "w")["id"] == 1
    assert world.out("resume", "--all") == "Resumed w"
    world.ctl("wait-for-turn", "w")
    assert len(world.prompts()) == 2 and "resume" not in world.out("read-turn", "w", "--turn", 1)
    world.ctl("converse", "other", "hello")

    stopped = world.ctl("stop", "w,other")
    assert [line.split()[:2] for line in stopped.stdout.splitlines()] == [["w:", "agy"], ["other:", "agy"]]
    *lines, totals = world.out("turns", "--since", "8h").splitlines()
    assert re.fullmatch(
        r"3 +w +agy +\d\d:\d\d +[\d.]+s +succeeded +\d+ +\S+ +1 +!write done.txt x !say Finished.", lines[3]
    )
    spent = sum(turn["tokens"] for turn in world.json("turns")["turns"])
    assert spent and totals.startswith(f"4 turns: 2 succeeded, 2 failed; {spent:,} tokens")
    assert outcomes(world, "w", "--failed") == [(1, "crashed"), (2, "cancelled")]
    assert outcomes(world, "--since", "1ms") == []
    assert "3 older turns" in world.ctl("turns", "--last", 1).stderr
    assert "Finished." in world.out("read-turn", "w") and '"stop"' in world.out("read-events", "w")
    assert "stopped" in world.refused("send", "w", "too late")


def test_after_a_reboot_the_table_says_that_a_queue_waits_and_resume_lets_it_go_on(world):
    agyd, gate = world.client(), world.gate()
    agyd.launch("w")
    agyd.send("w", gate.step)
    agyd.send("w", "second")
    gate.reached()
    world.kill_everything()
    shutil.rmtree(world.paths.socket.parent)
    until(lambda: outcomes(world) == [(1, "lost"), (2, "queued")])
    assert re.search(r"^w +rebooted .*resume", world.out("status"), re.M) and world.out("status", "w") == "idle"
    assert "only user can resume it" in world.ctl("resume", "w", env={"AGYD_NAME": "guest"}).stderr
    assert world.out("resume", "--all") == "Resumed w"
    assert "turn 1 failed (lost)" in world.ctl("wait-for-turn", "w", code=3).stderr
    assert world.prompts() == [gate.step, "second"]


def test_cancel_all_spares_the_running_turn_and_stop_all_spares_nobody(world):
    agyd, gate = world.client(), world.gate()
    agyd.launch("w")
    agyd.launch("other")
    for prompt in (gate.step, "second", "third"):
        agyd.send("w", prompt)
    gate.reached()
    assert "interrupt" in world.refused("cancel", "w", 1)
    assert world.json("cancel", "w", "--all")["turns"] == [2, 3]
    assert world.out("status", "w") == "working"
    world.refused("stop", "other,nobody")
    assert world.out("status", "other") == "idle"
    assert sorted(each["name"] for each in world.json("stop", "--all")["workers"]) == ["other", "w"]
    assert outcomes(world) == [(1, "stopped"), (2, "cancelled"), (3, "cancelled")]


def test_a_worker_starts_from_a_brief_a_base_and_a_set_up(world):
    world.make_repository()
    world.git("tag", "v1")
    (world.project / "tracked.txt").write_text("two\n")
    world.git("commit", "-qam", "Go on")
    brief = world.root / "brief.md"
    brief.write_bytes("\ufeffBe brief.\r\nUse £.\r\n".encode())

    failed = world.launch("w", "--worktree", "--setup", "echo no compiler >&2; exit 7", code=1)
    assert "no compiler" in failed.stderr and world.out("status", "w") == "gone"
    assert "missing.md" in world.refused("launch", "w", "--brief", "missing.md")
    world.launch("w", "--worktree", "--base", "v1", "--setup", "cp tracked.txt copy.txt", "--brief", brief)
    folder = world.root.joinpath(world.json("status", "w")["cwd"])
    assert (folder / "copy.txt").read_text() == "one\n"
    world.ctl("converse", "w", "first")
    world.ctl("converse", "w", "second")
    first, second = world.prompts()
    assert "Be brief.\nUse £." in first and "\ufeff" not in first and second == "second"

    (folder / "work.txt").write_text("unmerged")
    world.ctl("stop", "w")
    assert str(folder) in world.out("prune") and (folder / "work.txt").exists()


def test_the_advice_for_dropping_one_worktree_spares_the_others(world):
    world.make_repository()
    agyd = world.client()
    files = [world.root / agyd.launch(name, worktree=True).cwd / "work.txt" for name in ("dropped", "kept")]
    for each in files:
        each.write_text("unmerged")
    agyd.stop("kept")
    world.ctl(*re.search(r"`agyctl ([^`]+)` drops it", agyd.stop("dropped").note)[1].split())
    assert "dropped" in world.refused("prune", "dropped", "--discard")
    assert [each.exists() for each in files] == [False, True]
    world.ctl("prune", "--discard")
    assert not files[1].exists()


def test_a_roll_over_shows_wherever_the_worker_does_and_stop_still_names_a_conversation(world):
    agyd = world.client()
    agyd.launch("w")
    first = agyd.converse("w", "hello").conversation_id
    assert "new conversation" in world.ctl("roll-over", "w").stderr
    assert "rolled over" in row(world.out("status"), "w") and "[rolled over]" in world.out("turns")
    assert first in world.out("read-events", "w", "--type", "roll_over")
    assert f"agy --conversation {first}" in world.refused("handoff", "w")
    assert f"w: Before it rolled over: agy --conversation {first}" in world.ctl("stop", "--all").stderr


def test_a_long_turn_is_read_in_bounded_pages_that_miss_nothing(world):
    world.launch()
    steps = [f"!tool search_web {json.dumps({'query': f'<{n}>' + 'q' * 700})}" for n in range(60)]
    world.ctl("converse", "w", "-", input="\n".join([*steps, "!say " + "a" * 100_000]))
    pages = [world.out("read-turn", "w")]
    while more := re.search(r"More steps follow: `agyctl ([^`]+)`", pages[-1]):
        pages.append(world.out(*more[1].split()))
    assert len(pages) > 1 and max(map(len, pages)) < 40_000
    assert re.findall(r'{"query":"<(\d+)>', "".join(pages)) == [str(n) for n in range(60)]
    assert "a" * 100_000 in world.out("read-turn", "w", "--full")


def test_with_json_an_error_is_json_too_whichever_process_finds_it(world):
    failures = {
        "converse nobody hello": (1, "not_found"),
        "converse w --file missing.md": (1, "bad_input"),
        "stop": (2, "usage"),
        "launch w --budget 5x": (2, "usage"),
        "transcript query --field content": (2, "usage"),
    }
    for line, (exit_code, code) in failures.items():
        done = world.ctl(*line.split(), "--json", code=exit_code)
        error = json.loads(done.stdout)["error"]
        assert error["code"] == code and error["message"] in done.stderr
    assert world.refused("converse", "nobody", "--", "--json")
