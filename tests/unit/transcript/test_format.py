"""Decoding, unwrapping and ordering."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from agyctl.transcript.hints import tool_hint
from agyctl.transcript.query import Query, query, required_words
from agyctl.transcript.read import read, read_step
from agyctl.transcript.render import render_detail, render_reading
from agyd.agents.agy.transcript import log
from agyd.agents.agy.transcript.outline import Outline, Skipped
from agyd.agents.agy.transcript.records import decode
from agyd.agents.agy.transcript.steps import step_of
from agyd.protocol.errors import BadInput
from agyd.text import printable
from tests.unit.transcript.logs import call, line, message, prompt, record, reply, result, turns, write

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def step(entry, name="transcript_full.jsonl"):
    return step_of(decode(line(entry)), name)


def texts(path, **options):
    return [step.text for step in read(path, **options).steps]


@pytest.mark.parametrize(
    ("output", "text", "exit_code"),
    [
        ("\n\t\tThe command completed successfully.\n\t\tOutput:\n\t\tok\n\t\t\tdeeper", "ok\n\tdeeper", 0),
        ("\n\tThe command failed with exit code: 2\n\tOutput:\n\tno", "no", 2),
        ("\nThe command exited with code 3.\nOutput:\n  no", "  no", 3),
        ("Command exited with code 0.\n\nCommand output:\nok", "ok", 0),
        ("Created At: x\nCompleted At: y\nCommand exited with code 1.\nCommand output:\nno", "no", 1),
        ("1: The command exited with code 9.", "1: The command exited with code 9.", None),
    ],
)
def test_every_wording_of_an_exit_is_read_from_the_head_only(output, text, exit_code):
    found = step(result(1, output))
    assert (found.text, found.exit_code, found.failed) == (text, exit_code, bool(exit_code))


def test_messages_name_their_sender():
    ended = step(message(1, "c/task-2", 'Task id "c/task-2" finished with result:\n\nCommand exited with code 3.'))
    assert (ended.role, ended.sender, ended.failed) == ("system", "c/task-2", True)
    report = step(message(1, "ab" * 16, "Done."))
    assert (report.role, report.text) == ("subagent", "Done.")


def test_a_hooks_prompt_is_not_the_users_and_opens_no_turn(tmp_path):
    reading = read(write(tmp_path, [*turns(1), prompt(2, "mail") | {"source": "SYSTEM_SDK"}]))
    assert (reading.steps[-1].role, reading.steps[-1].sender, reading.source.turns) == ("system", "a hook", 1)


@pytest.mark.parametrize("name", ["transcript.jsonl", "renamed.jsonl"])
def test_the_short_files_arguments_are_decoded_once_more(name):
    cut = '"abc\n<truncated 9 bytes>'
    encoded = call(1, "write", Path='"/a"', Wait="300", Number='"300"', Text=cut)
    assert step(encoded, name).calls[0].args == {"Path": "/a", "Wait": 300, "Number": "300", "Text": cut}


@pytest.mark.parametrize("name", ["transcript_full.jsonl", "renamed.jsonl"])
def test_the_full_files_arguments_are_left_alone(name):
    args = {"Query": '"quoted"', "Number": "300", "Path": "/a"}
    assert step(call(1, "grep", **args), name).calls[0].args == args


def test_results_are_named_after_their_calls_even_when_early_or_missing(tmp_path):
    calls = record(1, "PLANNER_RESPONSE", tool_calls=[{"name": name, "args": {}} for name in "abc"])
    steps = read(write(tmp_path, [prompt(0, "go"), result(4, "third"), calls, result(2, "first")])).steps
    assert [(step.index, step.tool) for step in steps] == [(0, None), (1, None), (2, "a"), (4, "c")]


def test_what_is_skipped_is_counted(tmp_path):
    entries = [*turns(3), b'{"step_in\n', prompt(2, "again"), reply(3, "draft"), reply(3, "final"), b'{"st']
    reading = read(write(tmp_path, entries))
    assert [step.text for step in reading.steps] == ["question 0", "answer 1", "again", "final"]
    assert reading.source.skipped == Skipped(damaged=1, abandoned=4, repeated=1, unfinished=True)
    assert "4 steps abandoned by a rewind" in render_reading(reading, tool_hint)


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\xef\xbb\xbf\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
    ],
)
def test_a_copy_saved_another_way_reads_the_same(tmp_path, save):
    path = write(tmp_path, turns(2))
    clean = render_reading(read(path), tool_hint)
    path.write_bytes(save(path.read_bytes()))
    assert render_reading(read(path), tool_hint) == clean


def test_a_bad_byte_costs_one_character(tmp_path):
    assert texts(write(tmp_path, [line(reply(0, "caf#")).replace(b"#", b"\xe9")])) == ["caf\ufffd"]


@pytest.mark.parametrize(
    "data",
    [
        b"notes\n",
        b'{"event":"other"}',
        line(reply(0, "x")).decode().encode("utf-16"),
        b"[" * 100_000,
        line(reply(0, "x")).replace(b"\n", b"\r") * 2,
    ],
    ids=["text", "other JSON", "UTF-16", "deep", "CR"],
)
def test_a_file_without_records_is_refused(tmp_path, data):
    with pytest.raises(BadInput, match="not an agy transcript"):
        read(write(tmp_path, [data]))


def test_the_last_turns_of_a_long_log_come_from_its_end_alone(tmp_path):
    reading = read(write(tmp_path, [b"damaged\n", *turns(400, padding=200)]))
    assert [step.index for step in reading.steps] == list(range(794, 800))
    assert (reading.source.steps, reading.source.skipped.damaged) == (None, 0)


def test_a_rewind_to_long_before_the_end_is_undone(tmp_path):
    path = write(tmp_path, [*turns(400, padding=200), prompt(4, "again")])
    assert [step.index for step in read(path).steps] == [0, 1, 2, 3, 4]


def test_a_log_overwritten_from_the_top_ends_with_its_highest_steps(tmp_path):
    path = write(tmp_path, [*turns(3, first=5000), b'ep":"torn"}\n', *turns(400, first=100, padding=200)])
    assert [step.index for step in read(path).steps] == list(range(5000, 5006))


@st.composite
def histories(draw):
    """A file's records, and the steps that really make up the conversation."""
    written, kept = [], []
    for serial, move in enumerate(draw(st.lists(st.sampled_from("ppprrsswtg"), min_size=5, max_size=60))):
        index = kept[-1]["step_index"] + 1 + (move == "g") if kept else 0
        prompts = [at for at, entry in enumerate(kept) if entry["type"] == "USER_INPUT"]
        if move == "w" and prompts:
            at = draw(st.sampled_from(prompts))
            index, kept = kept[at]["step_index"], kept[:at]
        if move == "t":
            written.append(b'{"step_index":3,"ty\n')
        elif move == "s":
            kept += [reply(index, f"r{serial}"), result(index + 1, f"o{serial}")]
            written += kept[:-3:-1]
        else:
            kept.append((prompt if move in "pw" else reply)(index, f"w{serial}"))
            written.append(kept[-1])
    return [prompt(0, "start"), *written] if not kept else written, kept or [prompt(0, "start")]


@seeded
@given(histories(), st.integers(0, 4), st.integers(50, 3_000))
def test_any_window_gives_what_really_happened(tmp_path_factory, history, last_turns, window):
    written, kept = history
    starts = [at for at, entry in enumerate(kept) if entry["type"] == "USER_INPUT"]
    expected = [step(entry).text for entry in kept[starts[-last_turns] if 0 < last_turns < len(starts) else 0 :]]
    path = write(tmp_path_factory.getbasetemp(), written)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "FIRST_WINDOW", window)
        patch.setattr(log, "HEAD_LINES", 2)
        assert texts(path, last_turns=last_turns) == expected
        found = query(path, Query(roles=("all",), last_turns=last_turns, max_results=200))
    assert [match.step.text for match in found.matches] == expected


@seeded
@given(st.lists(st.binary(max_size=60) | st.integers(1, 150).map(lambda size: line(reply(7, "x"))[:size])))
def test_no_garbage_hides_the_records_around_it(garbage):
    lines = [
        line(reply(1, "a")),
        *(junk.replace(b"\n", b"") + b"\n" for junk in garbage),
        line(reply(9, "b")),
    ]
    assert set(Outline(lines, 0, bool).indices) - {7} == {1, 9}


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@seeded
@given(st.text(), st.dictionaries(st.text(), values, max_size=3))
def test_words_and_arguments_survive_agys_wrapping(words, args):
    words = f"<{words}</USER_REQUEST></SYSTEM_MESSAGE>{words}>"
    assert step(prompt(0, words)).text == step(message(0, "system", words)).text == words
    calls = [{"name": "tool", "args": {key: json.dumps(value) for key, value in args.items()}}]
    assert step(reply(0, "", tool_calls=calls), "transcript.jsonl").calls[0].args == args


@seeded
@given(
    st.sampled_from(["USER_INPUT", "PLANNER_RESPONSE", "SYSTEM_MESSAGE", "CHECKPOINT"]) | st.text(),
    st.dictionaries(st.sampled_from(["content", "thinking", "error", "status", "source", "new"]), st.text()),
    st.dictionaries(st.text(), values, max_size=3),
)
def test_any_record_renders_as_one_step_of_printable_text(tmp_path_factory, kind, fields, args):
    entry = record(4, kind, tool_calls=[{"name": kind, "args": args}]) | fields
    path = write(tmp_path_factory.getbasetemp(), [entry])
    for page in (
        render_reading(read(path, include_thinking=True), tool_hint),
        render_detail(read_step(path, 4)),
    ):
        assert page == printable(page)
        assert "\n### Step 4 " in page


def test_a_word_is_found_however_json_spells_it(tmp_path):
    plain = line(reply(0, "a Needle"))
    assert query(write(tmp_path, [plain.replace(b"Nee", rb"N\u0065e")]), Query(query="needle")).total == 1


@settings(seeded, max_examples=500)
@given(st.lists(st.sampled_from([*"ab|?*.^", "ab", "ba", "(a|b)", "[a|]", r"\|", r"\b", "{0}", "(?i)"]), max_size=5))
def test_skipping_lines_by_their_words_loses_no_match(pieces):
    pattern = "".join(pieces)
    options = re2.Options()
    options.log_errors = False
    with suppress(re2.error):
        search, words = re2.compile(pattern, options).search, required_words(pattern, literal=False)
        for text in "", "a", "b", "|", "aa", "ab", "ba", "bb", "a|", "|b", "aba", "bab":
            assert not (words and search(text)) or any(word in text.encode() for word in words)


CAPTURES = Path(os.environ.get("AGYD_CAPTURES", "/unset"))
REAL = sorted([*CAPTURES.glob("transcripts/*.jsonl"), *CAPTURES.glob("engine/**/transcript*.jsonl")])


@pytest.mark.parametrize("capture", REAL, ids=lambda path: "/".join(path.parts[-2:]))
def test_a_real_log_shows_every_step_in_order_without_wrappers(tmp_path, capture):
    records = sorted(map(json.loads, capture.read_bytes().splitlines()), key=lambda entry: entry["step_index"])
    reading = read(Path(shutil.copy(capture, tmp_path)), mode="full", last_turns=0)
    page = render_reading(reading, tool_hint)
    for entry in records:
        is_shown = f"\n### Step {entry['step_index']} " in page
        assert is_shown == (entry["type"] not in ("EPHEMERAL_MESSAGE", "CONVERSATION_HISTORY"))
    assert reading.source.skipped == Skipped()
    assert all(step.tool for step in reading.steps if step.role == "tool")
    for wrapper in "<USER_REQUEST>", "<SYSTEM_MESSAGE>", "Created At:", "[Message]", '"step_index"':
        assert wrapper not in page


@pytest.mark.parametrize("full", [path for path in REAL if "_full" in path.name], ids=lambda path: path.parent.name)
def test_the_engines_two_files_agree_wherever_nothing_was_shortened(tmp_path, full):
    short = Path(shutil.copy(full.with_name("transcript.jsonl"), tmp_path / "renamed.jsonl"))
    pairs = zip(read(short, last_turns=0).steps, read(full, last_turns=0).steps, strict=True)
    assert all(a == b for a, b in pairs if not a.shortened)
