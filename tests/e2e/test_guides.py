"""The guides' commands, run as they stand. The stand-in takes the place of every agent."""

import re
import shlex
from pathlib import Path

import pytest
import tomlkit

from tests.hosts.fleet import Fleet, nats_server

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = pytest.mark.thorough


def commands_of(page):
    return "".join(re.findall(r"^```sh\n(.*?)^```", (DOCS / "guides" / page).read_text(), re.M | re.S))


def typed(world, commands):
    done = world.run(["bash", "-eo", "pipefail", "-c", commands], timeout=110)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(world):
    world.make_repository()
    world.git("config", "user.name", "t")
    world.git("config", "user.email", "t@example.com")
    return world


def follow(world, rules):
    """Has the stand-in take these steps for the prompts that match."""
    script = world.root / "rules.toml"
    script.write_text(tomlkit.dumps({"rule": [{"when": when, "steps": steps} for when, steps in rules.items()]}))
    world.env["AGYD_STAND_IN_SCRIPT"] = str(script)


def test_driving_workers_merges_a_worktrees_commit(project):
    follow(project, {"health check": ["write health.py ok", "run git add . && git commit -qm Health"]})
    assert "2 turns: 2 succeeded" in typed(project, commands_of("workers.md"))
    assert (project.project / "health.py").exists() and project.git("branch") == "* main\n"


def test_choosing_an_agent(project):
    commands = re.sub(r"(--with \S*)claude", r"\1agy", commands_of("agents.md"))
    assert "You said: Review the last commit." in typed(project, commands)


def test_agents_talk_directly_and_in_a_thread(project):
    ask = 'run agyctl send critic "Is one table enough?" --await-reply 5m'
    follow(project, {"Ask critic": [ask], "one table enough": ["say One will do."], "or two": ["say One."]})
    out = typed(project, commands_of("mesh.md"))
    assert "Is one table enough?" in out and "> One." in out
    assert "One will do." in project.out("read-turn", "author", "--turn", 1, "--full")


def test_spending_fewer_tokens(project):
    out = typed(project, commands_of("tokens.md"))
    assert all(said in out for said in ("roll-overs at 60,000", "decision: deny", "HEALTHY"))


def test_staying_safe_troubleshooting_and_moving(project):
    out = typed(project, "".join(map(commands_of, ("safety.md", "troubleshooting.md", "migrating.md"))))
    assert "Launched deploy" in out and project.json("wait-for-turn", "reviewer")["turns"][0]["state"] == "succeeded"


@pytest.mark.skipif(not nats_server(), reason="nats-server is not installed")
def test_a_worker_runs_on_a_second_machine():
    with Fleet() as fleet:
        desk, box = fleet.machine(), fleet.machine()
        (box.home / "project").mkdir()
        on_box = shlex.join(["env", "-i", *(f"{name}={value}" for name, value in box.env.items())])
        commands = commands_of("hosts.md").replace("ssh box", on_box).replace("0.0.0.0:4222", "127.0.0.1:0")
        assert "You said: Make the release build pass." in typed(desk, commands)
        assert box.prompts() == ["Make the release build pass."]


def test_limiting_reviewing_and_merging_a_night(project):
    """The commands that need a browser, a tunnel or a forge are left to the tests of the page and of pull requests."""
    (project.home / "project").mkdir()
    (project.project / "plan.md").write_text("## parser: Parse\ncheck: test -s parser.py\n\n!write parser.py one\n")
    follow(project, {"Reject empty keys": ["write parser.py two"]})
    commands = "".join(
        [*map(commands_of, ("limits.md", "review.md")), "agyctl board status --wait\n", commands_of("deliver.md")]
    )
    commands = re.sub(r"(?m)^(tailscale|.*agyctl (web|board pr)|.* --(issue|label)) ?.*$", "", commands)
    typed(project, commands.replace("07:00", "8h"))
    assert (project.project / "parser.py").read_text().strip() == "two"


def test_a_goal_becomes_a_plan_that_lands(project):
    assert "2 of 2 landed, 2 of 2 criteria met" in typed(project, commands_of("plans.md"))
