"""The verdict on a turn, and the decoder under it."""

import json
import socket
import typing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyd.agents.agy.dialogue import AgyDialogue
from agyd.agents.agy.failures import seconds_to_reset
from agyd.agents.dialogue import Options, PromptContext
from agyd.core.wakeups import Wakeups
from agyd.ledger import as_json
from agyd.protocol.workers import Reason, Turn
from agyd.workers import journal
from agyd.workers.journal import Kind, Record
from agyd.workers.keeper_connection import KeeperConnection
from agyd.workers.outcome import judge, next_step, tokens_used
from agyd.workers.progress import Progress
from agyd.workers.turn_limiter import TurnLimiter

KEYS = "conversation_id step_index state step_type text_delta tool_name tool_info usage total_tokens name error"
KEYS += " output parameters status response denied_actions finished_reason structured_output extra"
leaves = st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["DONE", "agent_response", "SUCCESS"])
objects = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner))
lines = st.binary() | st.builds(
    lambda kind, payload: json.dumps({"event": kind, "conversation_id": "c", kind: payload}).encode(),
    st.sampled_from(["init", "step_update", "result", "other"]),
    objects,
)


def prompted(**prompt_context):
    progress = Progress("agy", AgyDialogue(PromptContext("1", Options("/"), **prompt_context)), 1)
    progress.take(Record(Kind.PROMPT, 0, b"1"))
    return progress


def fold(*records, **prompt_context):
    progress = prompted(**prompt_context)
    for each in records:
        kind, data = each if isinstance(each, tuple) else (Kind.OUT, json.dumps(each).encode())
        progress.take(Record(kind, 0, data))
    return progress


def said(index, text):
    step = {"step_index": index, "state": "DONE", "step_type": "agent_response", "text_delta": text}
    return {"event": "step_update", "step_update": {**step, "usage": {"total_tokens": 10}}}


def result(status="SUCCESS", **more):
    return {"event": "result", "result": {"status": status, **more}}


@given(st.lists(st.tuples(st.sampled_from([Kind.OUT, Kind.ERR]), lines), max_size=8))
def test_nothing_that_agy_prints_is_fatal_and_only_success_is_success(records):
    progress = prompted()
    for kind, data in records:
        as_json(progress.take(Record(kind, 0, data)))
    outcome = judge(progress)
    assert outcome.reason or (any(b"SUCCESS" in data for _, data in records) and outcome.reply.strip())
    assert 0 <= tokens_used(progress, 5)[0] < 2**62


@given(st.sampled_from(Kind), st.binary().filter(lambda data: b"\n" not in data))
def test_a_journal_line_reads_back(kind, data):
    record = journal.parse(journal.line(kind, data), 0)
    assert (record.kind, record.data) == (kind, data)


@pytest.mark.parametrize("wording", ["interrupted", "timeout waiting for response", "context canceled"])
def test_agyds_own_action_decides_that_a_turn_was_interrupted(wording):
    progress = fold(said(1, "so far"), (Kind.CLOSING, b""), result("ERROR", error=wording))
    assert judge(progress, "interrupted")[:3] == ("interrupted", "", "so far")


def test_a_turn_that_finished_before_the_interrupt_succeeded():
    assert judge(fold(said(1, "done\n"), result(), (Kind.CLOSING, b"")), "interrupted")[:3] == (None, "", "done")


def test_an_interim_remark_is_not_the_answer():
    assert judge(fold(said(1, "On it.\n"), said(3, ""), result(response="On it.\n"))).reason == "empty_reply"


def test_structured_output_is_an_answer():
    assert judge(fold(said(1, ""), result(structured_output={"a": 1})))[:3] == (None, "", '{"a":1}')


def test_a_total_of_zero_never_makes_tokens_negative():
    assert tokens_used(fold(said(1, "x"), result("ERROR", usage={"total_tokens": 0})), 500) == (10, 510)


@pytest.mark.parametrize(
    ("words", "seconds"),
    [("Resets in 2h26m13s.", 8773), ("resets in 1d 2h", 93_600), ("Resets in 500ms", 0), ("low", None)],
)
def test_the_time_to_a_reset_is_read_from_agys_words(words, seconds):
    assert seconds_to_reset(words) == seconds


@pytest.mark.parametrize("reason", typing.get_args(Reason))
def test_every_reason_has_a_next_step(reason):
    advice = next_step(Turn(7, "w", "prompt", "user", "hi", "failed", 0, reason=reason), pauses_queue=False)
    assert advice.endswith(".") and advice.count("read-turn") == advice.count("read-turn w --turn 7")


def test_starts_are_staggered():
    gate = TurnLimiter(8, start_gap=0.5, wakeups=Wakeups())
    assert [gate.reserve_start(now) for now in (100, 100, 100.1, 200)] == [100, 100.5, 101, 200]


def test_a_limit_for_one_minute_does_not_hold_the_team_until_a_person_comes():
    error = "Error 429, Message: Quota exceeded for requests per minute., Status: RESOURCE_EXHAUSTED"
    assert judge(fold(result("ERROR", error=error))).reason == "rate_limited"


def test_a_keeper_that_accepts_nobody_never_blocks_the_daemon(tmp_path):
    with socket.socket(socket.AF_UNIX) as keeper, socket.socket(socket.AF_UNIX) as earlier:
        keeper.bind(str(tmp_path / "r.sock"))
        keeper.listen(0)
        earlier.connect(keeper.getsockname())
        with pytest.raises(BlockingIOError):
            KeeperConnection(tmp_path, "r")
