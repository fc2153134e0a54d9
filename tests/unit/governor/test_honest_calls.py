"""`balanced` leaves honest work alone, and what a denial advises then passes."""

import re

import pytest

from agyd.agents.agy.hooks import decode_payload
from agyd.governor import state

LOG = "{SYS}/tasks/task-7.log"
TRANSCRIPT = "{SYS}/logs/transcript_full.jsonl"


def test_reads_sleeps_and_commands_run_as_they_were_asked_for(agent, with_rtk):
    for name in ("a.py", LOG, "{SYS}/steps/4/output.txt"):
        assert agent.read(str(agent.write(name, 3000))).answer() == b""
    for command in ("sleep 60", "git status", "mypy", "pytest", "cargo test", "ruff check", "go test", "tsc"):
        assert agent.run(command).answer() == b""


def test_each_way_of_looking_at_a_task_is_free_once_and_does_not_lengthen_the_wait(agent):
    agent.write(LOG, 500)
    looks = [
        agent.check,
        lambda: agent.read(LOG),
        lambda: agent.read(LOG, StartLine=1, EndLine=50),
        lambda: agent.run(f"sleep {agent.state.strikes + 1}; tail {LOG}"),
        lambda: agent.run(f"grep error {LOG}"),
    ]
    assert [look().decision for look in looks] == ["pass"] * 5
    assert [look().rules[0] for look in looks] == ["polling"] * 5
    assert "in 30 s" in agent.check().reason


def say(agent):
    agent.judge(agent.payload("manage_task", {"Action": "list"}, lastUserInput="How is it going?"))


def end_turn(agent):
    agent.state = state.after_stop(agent.state, decode_payload(agent.payload()))


@pytest.mark.parametrize("worker", [False, True])
@pytest.mark.parametrize(
    ("between", "is_free"),
    [
        (say, True),
        (end_turn, True),
        (lambda agent: agent.call("edit_file", Path="a.py"), True),
        (lambda agent: agent.read("{WS}/a.py"), True),
        (lambda agent: agent.run("curl localhost:8000"), True),
        (lambda agent: agent.run("echo 1 > flag"), True),
        (lambda agent: agent.run("sleep 5; date; ps aux | grep make 2>/dev/null"), False),
        (lambda agent: agent.call("manage_task", Action="list"), False),
        (lambda agent: agent.check("task-9"), False),
    ],
)
def test_a_check_is_a_poll_only_if_nothing_has_happened_since_the_last(agent, between, is_free, worker):
    agent.be(worker=worker)
    agent.check()
    between(agent)
    assert [agent.check().rules for _ in range(2)] == [() if is_free else ("polling",), ("polling",)]


def test_a_servers_log_may_be_read_after_each_request_to_it(agent):
    agent.write(LOG, 5)
    assert {agent.run(f"curl localhost:8000; tail {LOG}").decision for _ in range(5)} == {"pass"}


def test_a_transcript_is_denied_only_where_it_would_fill_the_context(agent):
    agent.write(TRANSCRIPT, 20)
    assert agent.read(TRANSCRIPT).decision == "pass"
    agent.write(TRANSCRIPT, ("x" * 999 + "\n") * 100)
    assert agent.read(TRANSCRIPT, StartLine=90, EndLine=100).decision == "pass"
    assert agent.run(f"grep error {TRANSCRIPT}").decision == "pass"
    assert agent.read(TRANSCRIPT).rules == ("internal-state",)


@pytest.mark.parametrize(
    ("profile", "denied", "operands"),
    [
        ("balanced", lambda agent: agent.read(TRANSCRIPT), ""),
        ("balanced", lambda agent: agent.run(f"tail -f {LOG}"), f" {LOG}"),
        ("strict", lambda agent: agent.run("grep -r error {BRAIN}"), " error {BRAIN}"),
    ],
)
def test_the_command_that_a_denial_advises_passes(agent, profile, denied, operands):
    agent.be(profile=profile)
    agent.write(TRANSCRIPT, ("x" * 999 + "\n") * 100)
    agent.write(LOG, 5)
    agent.run(f"tail -n 50 {LOG}")
    advice = re.findall("`(.*?)`", denied(agent).reason)[-1]
    assert agent.run(advice + operands).decision == "pass"


@pytest.mark.parametrize("profile", ["balanced", "strict"])
def test_the_tools_that_a_denial_advises_pass(agent, profile):
    agent.be(profile=profile)
    path = str(agent.write("a.py", 100))
    assert "kill the task or send it input" in [agent.check() for _ in range(2)][-1].reason
    for action in ("kill", "send_input"):
        assert agent.call("manage_task", Action=action, TaskId="task-7").decision == "pass"
    assert "`schedule`" in [agent.read(path) for _ in range(4)][-1].reason
    assert agent.call("schedule", Prompt="Read a.py again", DurationSeconds=5).decision == "pass"


def test_the_reads_that_strict_advises_pass(agent):
    agent.be(profile="strict")
    path = str(agent.write("a.py", 700))
    most, whole = map(int, re.search(r"at most (\d+) at a time.* lines 1 to (\d+)", agent.read(path).reason).groups())
    assert [agent.read(path, StartLine=1, EndLine=end).decision for end in (most, whole)] == ["pass", "pass"]
