import json

import msgspec
import pytest

from agyd.agents.agy.brain import folders_to_watch, task_has_ended
from agyd.agents.agy.hooks import decode_payload
from agyd.governor import state
from agyd.protocol.policy import GovernorSettings
from tests.unit.governor.cases import CONVERSATION

LOG = "{SYS}/tasks/task-7.log"
TRANSCRIPT = "{SYS}/logs/transcript_full.jsonl"
ID = f"{CONVERSATION}/task-7"


def decisions(action, count):
    return [action().decision for _ in range(count)]


def record(content, kind="SYSTEM_MESSAGE", step=20):
    return json.dumps({"step_index": step, "type": kind, "content": content}) + "\n"


def test_checks_follow_the_backoff_and_a_denial_never_moves_the_clock(agent):
    agent.settings = GovernorSettings(rules={"breaker": "off"})
    assert agent.check().decision == "pass"
    for gap in (30, 75, 188, 469, 600, 600):
        agent.now += gap - 1
        early = agent.check()
        assert early.decision == "deny" and "End your turn" in early.reason and " 1 s" in early.reason
        agent.now += 1
        assert agent.check().decision == "pass"


def test_in_strict_every_way_to_look_at_a_task_is_on_one_curve(agent):
    agent.be(profile="strict")
    agent.write(LOG, 5)
    assert agent.read(LOG).decision == "pass"
    looks = [agent.check(ID), agent.run(f"sleep 2; tail {LOG}"), agent.call("command_status", CommandId=ID)]
    assert [look.rules for look in looks] == [("polling",)] * 3
    for action in ("kill", "send_input", "list"):
        assert agent.call("manage_task", Action=action, TaskId=ID).decision == "pass"


def test_a_clock_that_steps_back_locks_nobody_out(agent):
    agent.check()
    agent.now -= 5000
    assert decisions(agent.check, 2) == ["pass", "deny"]


@pytest.mark.parametrize(
    ("file", "text", "ended"),
    [
        (TRANSCRIPT, record(f'[Message] content=Task id "{ID}" finished with result:'), True),
        ("{SYS}/logs/transcript.jsonl", "{torn\n" + record(f'Task id "{ID}" failed with result:'), True),
        ("{SYS}/messages/a.json", json.dumps({"content": f'Task id "{ID}" was canceled with result:'}), True),
        (TRANSCRIPT, record("Tasks were stopped due to server restart"), True),
        (LOG, "Timer fired.\n", True),
        (TRANSCRIPT, record("Tasks were stopped due to server restart", step=3), False),
        (TRANSCRIPT, record(f'Task id "{ID}0" finished with result:'), False),
        (TRANSCRIPT, record(f'Task id "{ID}" finished with result:', kind="GENERIC"), False),
        ("{SYS}/messages/a.json", json.dumps({"sender": ID, "content": "Still running after 9s"}), False),
    ],
)
def test_a_task_that_agy_says_has_ended_always_passes(agent, file, text, ended):
    agent.check()
    written = agent.write(file, text)
    assert task_has_ended(str(agent.brain), "task-7") == ended
    assert decisions(agent.check, 2) == ["pass" if ended else "deny"] * 2
    assert file == LOG or str(written.parent) in folders_to_watch(str(agent.brain))


@pytest.mark.parametrize(
    ("update", "fields", "expected"),
    [
        (state.after_tool, {"tool": "run_command", "stepIdx": 7}, ["pass", "pass"]),
        (state.after_tool, {"tool": "run_command", "stepIdx": 8}, ["deny", "deny"]),
        (state.after_tool, {"tool": "schedule", "stepIdx": 7}, ["deny", "deny"]),
        (state.after_tool, {"tool": "manage_task", "args": {"Action": "kill", "TaskId": ID}}, ["pass"] * 2),
        (
            state.after_tool,
            {"tool": "manage_task", "args": {"Action": "send_input", "TaskId": ID}},
            ["pass", "deny"],
        ),
        (state.after_stop, {"fullyIdle": True}, ["pass", "pass"]),
        (state.after_stop, {"fullyIdle": False}, ["pass", "deny"]),
    ],
)
def test_other_hooks_tell_of_a_task(agent, update, fields, expected):
    agent.check()
    agent.state = update(agent.state, decode_payload(agent.payload(**fields)))
    assert decisions(agent.check, 2) == expected


def test_a_step_that_is_used_again_is_a_new_task(agent):
    start = agent.payload("run_command", {"CommandLine": "make"}, stepIdx=7)
    agent.judge(start)
    agent.state = state.after_tool(agent.state, decode_payload(start))
    agent.state = state.after_stop(agent.state, decode_payload(agent.payload(fullyIdle=True)))
    agent.judge(start)
    assert decisions(agent.check, 2) == ["pass", "deny"]


def test_the_fifth_strike_asks_whatever_the_task_and_then_they_clear(agent):
    seen = [agent.check(f"task-{number}").decision for number in range(10) for _ in range(2)]
    assert seen[::2] == ["pass"] * 10
    assert seen[1::2] == (["deny"] * 4 + ["ask"]) * 2


@pytest.mark.parametrize(
    ("profile", "words", "fifth"),
    [("balanced", "go", "ask"), ("balanced", "stop", "deny"), ("strict", "stop", "ask")],
)
def test_new_words_from_the_user_clear_strikes_in_balanced(agent, profile, words, fifth):
    agent.be(profile=profile)
    agent.state = state.after_user_input(agent.state, "go", profile)
    decisions(agent.check, 5)
    again = agent.payload("manage_task", {"Action": "status", "TaskId": ID}, lastUserInput=words)
    assert next(verdict for _ in range(2) if (verdict := agent.judge(again)).rules).decision == fifth


def test_strict_has_one_curve_and_asks_until_a_check_is_due_or_an_hour_passes(agent):
    agent.be(profile="strict")
    agent.check("task-1")
    assert decisions(agent.check, 6) == ["deny"] * 4 + ["ask"] * 2
    agent.now += 30
    assert decisions(agent.check, 2) == ["pass", "deny"]
    agent.now += 3600
    agent.check()
    assert " 30 s" in agent.check().reason


def test_a_workers_early_check_is_held_and_is_no_strike(agent):
    agent.be(worker=True)
    agent.check()
    for gap in (30, 75, 188, 469, 600, 600):
        due = agent.now + gap
        agent.now += 2
        verdict = agent.check()
        assert (verdict.hold.task, verdict.hold.until, verdict.answer()) == ("task-7", due, b"")
        agent.now = due
        agent.state = state.after_hold(agent.state, "task-7", "balanced", agent.now)
    assert agent.state.strikes == 0


def test_a_held_log_read_leaves_its_end_open_for_new_lines(agent):
    agent.be(worker=True)
    agent.turn_on("reads")
    agent.write(LOG, 1000)
    assert agent.read(LOG).changes == {"StartLine": 851, "EndLine": 1000}
    held = agent.read(LOG)
    assert (held.decision, held.changes) == ("hold", {"StartLine": 851})


def test_observed_polling_keeps_the_clock_that_it_would_have_kept(agent):
    agent.settings = GovernorSettings(rules={"polling": "observe"})
    seen = []
    for _ in range(4):
        seen.append(agent.check())
        agent.now += 10
    assert [verdict.observed for verdict in seen] == [(), ("polling",), ("polling",), ()]
    assert {verdict.decision for verdict in seen} == {"pass"}
    assert seen[1].would.decision == "deny" and "Too soon" in seen[1].would.reason


def test_a_watchdog_is_raised_to_the_present_gap(agent):
    def timer(seconds, **args):
        return agent.call("schedule", DurationSeconds=seconds, **args).changes

    assert timer("5", Prompt="Look at task-7.") == {"DurationSeconds": 30}
    assert timer(30, TimerCondition=ID) == {}
    assert timer(5, Prompt="Check the status of subtask-7", TimerCondition="any") == {}
    agent.check()
    agent.now += 30
    agent.check()
    assert timer(30, TimerCondition=ID) == {"DurationSeconds": 75}


def test_the_state_stays_small(agent):
    for number in range(300):
        agent.check(f"task-{number}")
        agent.state = state.after_task_end(agent.state, f"task-{number + 1000}")
    assert len(msgspec.msgpack.encode(agent.state)) < 2500


def test_a_timers_prompt_may_name_its_task_in_any_letter_case(agent):
    assert agent.call("schedule", DurationSeconds=5, Prompt="Task-7 again.").changes == {"DurationSeconds": 30}


@pytest.mark.parametrize(
    ("command", "free"),
    [
        ("tail -n NUMBER LOG", 1),
        ("echo try NUMBER; sleep 1; tail -NUMBER LOG", 1),
        ("cat LOG | tail --bytes=NUMBER", 1),
        ("grep -m NUMBER passed LOG", 5),
        ("sed -n 'NUMBER,$p' LOG", 5),
    ],
)
def test_changing_a_number_does_not_make_a_poll_free(agent, command, free):
    agent.write(LOG, 5)
    seen = [agent.run(command.replace("NUMBER", str(n)).replace("LOG", LOG)).decision for n in range(10, 12 + free)]
    assert seen == ["pass"] * free + ["deny"] * 2
