"""Real recordings of agy, replayed through the decoder and the outcome logic."""

import json

import pytest

from agyd.agents.agy import command, quota, stream
from agyd.agents.dialogue import Options
from agyd.workers.journal import Kind, Record
from agyd.workers.outcome import judge, tokens_used
from tests.harness import captures
from tests.unit.test_outcomes import fold, prompted

# For each turn in a recording: the reason it failed for, and how its reply begins.
EXPECTED = {
    "happy.events.ndjson": [(None, "")],
    "hook-denied.events.ndjson": [(None, "")],
    "api-429.json": [("rate_limited", "")],
    "deny-command.json": [("blocked", "")],
    "print-timeout-background.json": [("timeout", "Finished.")],
    "sigterm-background-task.json": [("interrupted", "")],
    "stdin-stream-json-empty.json": [("crashed", "")],
    "stream-input-malformed-after-turn.json": [(None, ""), ("agy_error", "")],
    "interrupt.jsonl": [("interrupted", "1\n2\n3"), (None, "resumed")],
    "logged-out.jsonl": [("signed_out", "")],
    "queued.jsonl": [(None, ""), (None, "")],
    "subagent.jsonl": [(None, "The sub-agent completed")],
    "tool.jsonl": [(None, "gate-ok")],
    "unknown-id.jsonl": [("conversation_lost", "")],
}
NOT_STREAMS = {"help.json", "success-json.json", "commands.jsonl", "SOURCES.md"}


def recording(name):
    [path] = (captures() / "headless").rglob(name)
    return path.read_text()


def journal_of(name):
    """The recording as a keeper would have written it, less the prompts."""
    text = recording(name)
    if name.endswith(".ndjson"):
        return [(Kind.OUT, line) for line in text.splitlines()]
    if name.endswith(".json"):
        run = json.loads(text)
        lines = [(at, Kind.ERR, line) for at, line in run["stderr"]] + [
            (at, Kind.OUT, line) for at, line in run["stdout"]
        ]
        return [(kind, line.strip()) for _, kind, line in sorted(lines, key=lambda each: each[0])] + [
            (Kind.EXIT, run["exit"])
        ]
    forms = {"in": (Kind.OUT, "msg"), "err": (Kind.ERR, "text"), "exit": (Kind.EXIT, "code")}
    frames = [frame for frame in map(json.loads, text.splitlines()) if frame.get("dir") in forms]
    said = ((forms[frame["dir"]][0], frame[forms[frame["dir"]][1]]) for frame in frames)
    return [(kind, json.dumps(value) if kind == Kind.OUT else value) for kind, value in said]


def replay(name):
    turns, events = [], []
    for kind, data in journal_of(name):
        if not turns or (turns[-1].ended and kind == Kind.OUT):
            turns.append(prompted(conversation=turns[-1].conversation if turns else None, cold=not turns))
        events += turns[-1].take(Record(kind, 0, str(data).encode()))
    return turns, events


def test_every_recording_is_accounted_for():
    assert {path.name for path in (captures() / "headless").rglob("*") if path.is_file()} == {*EXPECTED, *NOT_STREAMS}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_recording_gets_the_right_outcome(name):
    turns, events = replay(name)
    outcomes = list(map(judge, turns))
    assert [outcome.reason for outcome in outcomes] == [reason for reason, _ in EXPECTED[name]]
    assert all(outcome.reply.startswith(start) for outcome, (_, start) in zip(outcomes, EXPECTED[name], strict=True))
    assert "unknown" not in {event.event for event in events}


def test_a_result_that_repeats_the_last_reply_is_not_taken_for_an_answer():
    (_, second), _ = replay(name := "stream-input-malformed-after-turn.json")
    *_, last_result = (data for kind, data in journal_of(name) if kind == Kind.OUT)
    assert stream.decode_line(last_result.encode()).response and judge(second).reply == ""


def test_each_turn_is_charged_only_its_own_tokens():
    (first, second), _ = replay("interrupt.jsonl")
    assert tokens_used(first, 0) == (6867, 6867)
    assert tokens_used(second, 6867) == tokens_used(second, None) == (7084, 13951)


def test_a_subagents_step_is_one_tool_call():
    _, events = replay("subagent.jsonl")
    assert [(event.event, event.tool) for event in events if event.tool] == [
        ("pre_tool_use", "invoke_subagent"),
        ("post_tool_use", "invoke_subagent"),
    ]


def test_the_plain_json_result_is_the_streams_result():
    [[_, line]] = json.loads(recording("success-json.json"))["stdout"]
    outcome = judge(fold({"event": "result", "result": json.loads(line)}))
    assert (outcome.reason, outcome.reply) == (None, json.loads(line)["response"].rstrip("\n"))


def test_every_flag_that_agyd_passes_is_in_agys_help():
    help_text = "".join(line for _, line in json.loads(recording("help.json"))["stderr"])
    argv = command.headless(["agy"], Options("x", turn_timeout=1, model="x", effort="x", persona="x"), ["x"], "x")
    assert [flag for flag in argv if flag.startswith("--") and f"  {flag} " not in help_text] == []


def test_the_usage_report_decodes_and_other_commands_do_not():
    usage, *others = (data for kind, data in journal_of("commands.jsonl") if kind == Kind.OUT)
    assert [(each.group, each.remaining_fraction) for each in quota.decode_usage(usage)] == [
        ("Gemini Models", 0.5),
        ("Claude and GPT models", 0.5),
    ]
    assert {quota.decode_usage(other) for other in others} == {None}
