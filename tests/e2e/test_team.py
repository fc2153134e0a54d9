"""Notifications, changed files, worktrees, budgets and quota."""

from pathlib import Path

from tests.harness import finish, until


def notices(world, name):
    return [
        message["text"] for message in world.json("inbox", "--name", name)["messages"] if message["sender"] == "agyd"
    ]


def test_notify_wakes_the_sender_with_the_outcome_and_the_start_of_the_reply(world):
    lead = world.session("lead")
    lead.ctl("launch", "w")
    waiter = world.waiter("lead")
    lead.ctl("send", "w", f"!say Begin {'x' * 5000} end", "--notify")
    code, out, _ = finish(waiter)
    assert code == 0 and "w turn 1 succeeded" in out and "Begin x" in out and " end" not in out


def test_the_launcher_is_told_once_of_a_failure_that_nobody_waits_on(world):
    lead = world.session("lead")
    lead.ctl("launch", "w")
    lead.ctl("converse", "w", "!fail crash", code=3)
    lead.ctl("send", "w", "fine")
    lead.ctl("send", "w", "!fail crash")
    lead.ctl("send", "w", "!fail empty", "--notify")
    until(lambda: world.out("status", "w") == "idle")
    world.kill_daemon()
    first, second = notices(world, "lead")
    assert "turn 3 failed (crashed)" in first and "turn 4 failed (empty_reply)" in second


def test_a_person_who_launched_is_told_in_the_inbox(world):
    world.launch()
    world.ctl("send", "w", "!fail crash")
    until(lambda: notices(world, "user"))
    assert "1 unread message for you" in world.ctl("list").stderr
    assert "crashed" in world.out("wait")


def test_waiting_for_several_workers_or_for_the_first(world):
    gate = world.gate()
    world.launch("slow"), world.launch("quick")
    world.ctl("send", "slow", f"{gate.step}\n!fail crash"), world.ctl("send", "quick", "hi")
    assert world.out("wait-for-turn", "slow,quick", "--any").startswith("quick turn 2: succeeded")
    world.ctl("wait-for-turn", "slow,quick", 0.01, code=124)
    gate.open()
    assert [line.split()[0] for line in world.out("wait-for-turn", "slow,quick", code=3).splitlines()] == [
        "quick",
        "slow",
    ]


def test_a_turn_records_what_really_changed_and_leaves_the_index_alone(world):
    world.make_repository()
    for name in ("dirty.txt", "dirty again.txt", "only touched.txt"):
        (world.project / name).write_text("mine")
    index = (world.project / ".git/index").read_bytes()
    world.launch()
    edit = "echo 2 >> tracked.txt; echo 2 >> 'dirty again.txt'; touch 'only touched.txt'; mkdir d; touch d/née.txt"
    turn = world.json("converse", "w", f"!run {edit}\n!say I changed nothing.")
    assert (turn["changed_files"], turn["shared_with"]) == (["d/née.txt", "dirty again.txt", "tracked.txt"], [])
    assert (world.project / ".git/index").read_bytes() == index

    world.launch("other")
    commit = (
        "touch committed.txt; git add -A; git -c user.name=t -c user.email=t@example.com commit -qm x; rm dirty.txt"
    )
    assert world.json("converse", "w", f"!run {commit}")["changed_files"] == ["committed.txt", "dirty.txt"]
    assert "- committed.txt" in (text := world.out("read-turn", "w")) and "shared with other" in text


def test_outside_a_repository_no_changes_are_claimed(world):
    world.launch()
    assert world.json("converse", "w", "!write a.txt a")["changed_files"] is None


def test_a_worktree_keeps_workers_apart_and_stop_keeps_their_work(world):
    world.make_repository()
    commit = "git add -A; git -c user.name=t -c user.email=t@example.com commit -qm x"
    prompts = {"clean": "hi", "dirty": "!write new.txt x", "ahead": f"!write new.txt x\n!run {commit}"}
    folders = {}
    for name, prompt in prompts.items():
        folders[name] = Path(world.json("launch", name, "--worktree")["cwd"])
        world.ctl("converse", name, prompt)
    assert world.git("status", "--porcelain") == ""
    said = {name: world.ctl("stop", name).stderr for name in prompts}
    assert not folders["clean"].exists()
    assert "1 uncommitted change" in said["dirty"] and "1 unmerged commit" in said["ahead"]
    for name in ("dirty", "ahead"):
        assert (folders[name] / "new.txt").exists() and str(folders[name]) in said[name]
    assert world.git("branch", "--format=%(refname:short)").split() == ["agyd/ahead", "agyd/dirty", "main"]
    before = world.git("for-each-ref")
    assert "branch agyd/ahead exists" in world.refused("launch", "ahead", "--worktree")
    assert world.git("for-each-ref") == before and world.out("status", "ahead") == "gone"


def test_a_budget_ends_a_turn_half_way_and_can_be_raised(world):
    lead = world.session("lead")
    lead.ctl("launch", "w", "--budget", 250)
    gate = world.gate()
    turn = lead.json("converse", "w", f"!run true\n!run true\n!run true\n{gate.step}", code=3)
    assert (turn["reason"], turn["tokens"] >= 300) == ("budget_exceeded", True)
    assert len(notices(world, "lead")) == 1 and "/250" in world.out("status")
    assert "agyctl budget w" in lead.refused("send", "w", "more")
    lead.ctl("budget", "w", 10_000)
    lead.ctl("converse", "w", "more")
    assert len({record["conversation"] for record in world.agy_records("prompt")}) == 1


def test_a_used_up_quota_holds_the_turns_that_would_fail_the_same_way(world):
    world.launch("a"), world.launch("b"), world.launch("claude", "--model", "claude-sonnet")
    world.ctl("converse", "a", "!fail quota 2h", code=3)
    waiting = world.start("converse", "b", "held")
    assert "quota is used up" in waiting.stderr.readline()
    world.kill_daemon()
    assert "quota is used up" in world.out("status") and "are waiting until" in world.out("quota")
    world.ctl("converse", "claude", "another limit")
    world.ctl("quota", "--release")
    assert finish(waiting)[:2] == (0, "You said: held\n")
    assert world.prompts() == ["!fail quota 2h", "another limit", "held"]


def test_held_turns_go_on_by_themselves_at_the_reset(world):
    world.launch()
    world.ctl("send", "w", "!fail quota 1s")
    second, first = world.json("converse", "w", "after"), world.json("read-turn", "w", "--turn", 1)
    # The wait is counted from when the failure was read, which is before the turn's end is recorded.
    assert second["started_at"] >= first["started_at"] + 1 and world.prompts() == ["!fail quota 1s", "after"]


def test_quota_shows_what_is_left_or_why_it_cannot(world):
    assert [bucket["remaining_fraction"] for bucket in world.json("quota")["buckets"]] == [0.5, 0.75]
    assert "sign in" in world.refused("quota", env={"AGYD_STAND_IN": "signed-out"})
