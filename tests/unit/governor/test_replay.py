"""`agyctl governor replay`, on conversations whose sizes are easy to add up."""

import json

import pytest

from agyctl.transcript.replay import render_replay, replay
from agyd.agents.agy.transcript.context import REQUEST_FLOOR
from agyd.governor.replay.traffic import NOTE_BYTES
from tests.harness import captures
from tests.unit.transcript.logs import CONVERSATION, call, logs_folder, message, prompt, record, reply, result, write

TASK = f"{CONVERSATION}/task-2"


@pytest.fixture
def replayed(tmp_path, monkeypatch):
    for name in ("HOME", "PATH", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))

    def replay_it(*records, profile=None, roll_over=None, worker=False):
        """Numbers the records, and has one written each second."""
        timed = [
            each | {"step_index": n, "created_at": f"2026-01-02T03:{n // 60:02}:{n % 60:02}Z"}
            for n, each in enumerate([prompt(0, ""), *records])
        ]
        found = replay([write(logs_folder(tmp_path), timed)], profile, roll_over, worker=worker)
        assert sum(tally.net_bytes for tally in found.tallies) == found.recorded.bytes - found.governed.bytes
        return found

    return replay_it


def read(path, lines, size):
    shown = f"Total Lines: {lines + 1}\nTotal Bytes: {size}\n".ljust(size, "x")
    return call(0, "view_file", AbsolutePath=path), result(0, shown)


def edit(path):
    return call(0, "replace_file_content", TargetFile=path), result(0, "")


def start(wait_ms=10_000):
    return call(0, "run_command", CommandLine="make", WaitMsBeforeAsync=wait_ms), result(0, "", status="RUNNING")


POLL = call(0, "manage_task", Action="status", TaskId=TASK), result(0, "Status: RUNNING")
ENDED = message(0, TASK, f'Task id "{TASK}" finished with result:\n\nok')
DONE = reply(0, "")


def refused(found):
    return [(each.step, each.rule) for each in found.refusals]


def test_each_request_sends_all_that_came_before_and_only_the_newest_is_not_cached(replayed):
    found = replayed(reply(0, "a" * 1000), prompt(0, "b" * 500), reply(0, "c" * 100), prompt(0, ""), DONE)
    assert (found.recorded.requests, found.recorded.bytes) == (3, 3 * REQUEST_FLOOR + 1500 + 1600)
    assert found.recorded.bytes - found.recorded.cached_bytes == REQUEST_FLOOR + 1600
    assert found.governed == found.rolled_over == found.recorded


def test_agys_own_counts_and_compactions_come_before_the_estimate(replayed):
    counted = [reply(0, "", input_tokens=1000, cache_read_tokens=cached) for cached in (9000, 49_000, 11_000)]
    assert replayed(*counted).recorded.bytes == 4 * (10_000 + 50_000 + 12_000)
    compacted = replayed(*[DONE] * 10, reply(0, "x" * 90_000), record(0, "CHECKPOINT", "SYSTEM", content="ab"), DONE)
    assert compacted.recorded.bytes == 12 * REQUEST_FLOOR + 2


def test_a_denied_read_costs_a_request_and_saves_at_each_later_one_though_the_file_is_gone(replayed):
    large = read("/gone/a.py", 600, 40_000)
    assert replayed(*large, DONE).refusals == []
    at_the_end, early = (replayed(*large, *[DONE] * later, profile="strict") for later in (1, 11))
    assert refused(early) == [(1, "reads")] and early.governed.requests == early.recorded.requests + 1
    assert at_the_end.tallies[0].net_bytes < 0
    assert early.tallies[0].net_bytes - at_the_end.tallies[0].net_bytes == pytest.approx(10 * 30_000, rel=0.01)


def test_only_polls_that_nobody_asked_for_are_denied_and_only_while_the_task_runs(replayed):
    found = replayed(*start(), *POLL, *POLL, prompt(0, "Well?"), *POLL, ENDED, *POLL, *POLL)
    assert refused(found) == [(5, "polling")]


def test_a_workers_held_poll_spares_those_that_followed_it(replayed):
    found = replayed(*start(), *POLL * 8, ENDED, DONE, worker=True)
    assert (found.refusals, found.recorded.requests - found.governed.requests) == ([], 6)


@pytest.mark.parametrize(
    ("meanwhile", "spared"),
    [([DONE], 1), ([DONE] * 10, 0), (edit("/a.py"), 0)],
    ids=["waited", "too slow", "worked on"],
)
def test_a_longer_window_spares_a_request_only_if_the_model_waited_for_a_short_command(replayed, meanwhile, spared):
    found = replayed(*start(500), *meanwhile, ENDED, DONE)
    assert found.recorded.requests - found.governed.requests == spared


def test_a_roll_over_pays_for_its_note_and_for_reading_again_what_it_then_edits(replayed):
    work = [*read("/a.py", 100, 40_000), *read("/b.py", 100, 40_000), *edit("/a.py"), *edit("/a.py"), *[DONE] * 20]
    found = replayed(*work, roll_over=30_000)
    assert (found.rolled_over.roll_overs, found.rolled_over.requests) == (1, found.recorded.requests + 3)
    after = REQUEST_FLOOR + NOTE_BYTES
    expected = REQUEST_FLOOR + 86_000 + 2 * 126_000 + after + 22 * (after + 40_000)
    assert found.rolled_over.bytes == pytest.approx(expected, rel=0.001)
    assert replayed(*work, roll_over=1).rolled_over.roll_overs == 4  # Once after each step that added anything.


def test_rules_that_only_observe_are_replayed_as_if_they_acted(replayed, tmp_path):
    (tmp_path / "agyd").mkdir()
    (tmp_path / "agyd/config.toml").write_text("[governor.rules]\nsleep = 'observe'\npolling = 'off'")
    sleep = call(0, "run_command", CommandLine="sleep 60"), result(0, "")
    found = replayed(*start(), *POLL, *POLL, *sleep, *sleep)
    assert refused(found) == [(7, "sleep"), (9, "sleep")]
    shown = render_replay(found, 1)
    assert shown.count("A long sleep") == 1 and "add --last 2" in shown


def test_balanced_denies_nothing_in_the_captured_conversations(replayed):
    paths = [*captures().glob("transcripts/*.jsonl"), *captures().glob("engine/transcripts/*/transcript_full.jsonl")]
    found = replay(paths, "balanced", None, worker=False)
    assert sum(tally.calls for tally in found.tallies) > 40 and found.refusals == []


def test_the_command_starts_no_daemon_and_says_what_is_wrong_with_a_file(world):
    write(world.project, [prompt(0, "Go"), b"{torn\n"], "empty.jsonl")
    looked, shown = read("/gone/a.py", 600, 40_000)
    write(logs_folder(world.home), [prompt(0, "Go"), looked | {"step_index": 1}, shown | {"step_index": 2}])
    out = world.out("governor", "replay", CONVERSATION, "empty.jsonl", "--profile", "strict", "--roll-over", "60k")
    assert (
        out.startswith("2 transcripts: 0 passed, 0 rewritten, 0 delayed, 1 denied") and "0 roll-overs at 60,000" in out
    )
    assert json.loads(world.out("governor", "replay", "empty.jsonl", "--json"))["recorded"]["bytes"] == 0
    (world.project / "notes.jsonl").write_text("words\n")
    assert "not an agy transcript" in world.refused("governor", "replay", "notes.jsonl")
    assert world.daemon_pid is None


def test_every_call_is_judged_or_counted_with_the_reason(replayed, tmp_path):
    def run(index):
        return call(index, "run_command", CommandLine="ls")

    denial = result(4, "tool call denied by pre-tool hook: no", status="ERROR")
    judged, rewound = [run(1), result(2, "")], [prompt(9, "Oops"), run(10), result(11, ""), prompt(9, "Again")]
    records = [prompt(0, "Go"), *judged, run(3), denial, run(5), b"{torn\n", b"{torn\n", result(8, ""), *rewound]
    found = replay([write(logs_folder(tmp_path), records)], None, None, worker=False)
    assert render_replay(found, 1).splitlines()[:4] == [
        "1 transcript: 1 passed, 0 rewritten, 0 delayed, 0 denied",
        "",
        "4 more calls could not be judged: 1 denied by a hook at the time, 1 with no readable result, "
        "1 of which only the result can be read, 1 in steps that were rewound or written again.",
        "2 damaged lines could not be read.",
    ]


def test_a_conversation_that_starts_above_the_size_does_not_roll_over_until_it_has_grown(replayed):
    sizes = [reply(0, "", input_tokens=tokens) for tokens in (62_000, 63_000, 64_000, 95_000)]
    assert replayed(*sizes[:3], roll_over=60_000).rolled_over.roll_overs == 0
    assert replayed(*sizes, roll_over=60_000).rolled_over.roll_overs == 1
