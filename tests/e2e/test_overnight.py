"""A lead and five workers get through a night. Every wait here blocks in the daemon: nothing polls or sleeps."""

import os
import re
from pathlib import Path

import pytest
import tomlkit

WRITERS = ("api", "cli", "web")
CREW = (*WRITERS, "tester", "critic")
COMMIT = "!run git add . && git -c user.name=t -c user.email=t@example.com commit -qm Work"
POST = "run agyctl send --thread review"
RULES = {
    "@critic Review": [f"{POST} '@api The limit is missing.'"],
    "@api The limit": ["write limit.py LIMIT = 10", COMMIT[1:], f"{POST} '@lead The limit is in.'"],
}


def mail(lead, count):
    """The lead sleeps until it has been sent this many messages."""
    texts = []
    while len(texts) < count:
        texts += [message["text"] for message in lead.json("wait", "--timeout", 30)["messages"]]
    assert len(texts) == count, texts
    return texts


@pytest.mark.thorough
def test_a_lead_and_five_workers_get_through_a_night(world):
    world.make_repository()
    script = world.root / "rules.toml"
    script.write_text(tomlkit.dumps({"rule": [{"when": when, "steps": steps} for when, steps in RULES.items()]}))
    lead = world.session("lead", AGYD_STAND_IN_SCRIPT=str(script))
    folders = {name: Path(lead.json("launch", name, world.project, "--worktree")["cwd"]) for name in CREW}

    # Fan-out: each writes the same file in its own worktree, and the lead is woken for each.
    for name in CREW:
        lead.ctl(
            "send",
            name,
            f"!write notes.txt {name}\n!run mv notes.txt {name}.py\n{COMMIT}\n!say {name} is done",
            "--notify",
        )
    assert sorted(re.search(r"It said: (\w+) is done", text)[1] for text in mail(lead, 5)) == sorted(CREW)
    for name in CREW:
        assert lead.json("read-turn", name)["changed_files"] == [f"{name}.py"]
    assert world.git("status", "--porcelain") == ""

    # A thread: mentions wake the critic, then the author, then the lead.
    lead.ctl("send", "--thread", "review", "@critic Review the api branch.")
    assert mail(lead, 1) == ["@lead The limit is in."]
    assert re.findall(r"from (\w+)", lead.out("logs", "--thread", "review")) == ["lead", "critic", "api"]
    lead.ctl("converse", "api", "!say Nothing more from api")  # Behind the turns that the thread started.
    lead.ctl("converse", "critic", "!say Nothing more from critic")

    # A failure that nobody is waiting on: the lead is told, and the worker goes on.
    lead.ctl("send", "tester", "!fail crash")
    assert re.match(r"tester turn \d+ failed \(crashed\)", *mail(lead, 1))
    assert lead.out("converse", "tester", "!say Recovered") == "Recovered"

    # One turn is under way when another worker runs out of quota. The turns sent after that are held.
    started, gate = world.root / "started", world.gate()
    os.mkfifo(started)
    lead.ctl("send", "web", f"!run echo > {started}\n{gate.step}\n!say Outlived the daemon", "--notify")
    started.read_text()
    lead.ctl("send", "cli", "!fail quota 2h")
    assert "failed (quota_exhausted)" in mail(lead, 1)[0]
    for name in ("cli", "tester"):
        assert "quota is used up" in lead.ctl("send", name, f"!say {name} went on", "--notify").stderr

    # The daemon is killed. The next one keeps the hold, and picks up the running turn.
    first_daemon = world.daemon_pid
    world.kill_daemon()
    gate.open()
    assert "It said: Outlived the daemon" in mail(lead, 1)[0]
    assert world.daemon_pid not in (None, first_daemon)
    held = {each["name"]: each for each in lead.json("status")["workers"] if each["queued"]}
    assert sorted(held) == ["cli", "tester"]
    assert all("quota is used up" in each["note"] for each in held.values())
    assert not any("went on" in prompt for prompt in world.prompts())

    world.ctl("quota", "--release")
    assert sorted(re.search(r"It said: (\w+) went on", text)[1] for text in mail(lead, 2)) == ["cli", "tester"]

    # The morning: no turn ran twice, no notice came twice, and no work is discarded.
    prompts = world.prompts()
    assert len(prompts) == len(set(prompts)) == 15
    assert world.peer("lead")["unread"] == 0
    world.git("merge", "--no-edit", *(f"agyd/{name}" for name in WRITERS))
    assert {path.name for path in world.project.glob("*.py")} == {"api.py", "cli.py", "web.py", "limit.py"}
    for name in CREW:
        said = lead.ctl("stop", name).stderr
        assert folders[name].exists() == (str(folders[name]) in said and "Kept" in said) == (name not in WRITERS)
