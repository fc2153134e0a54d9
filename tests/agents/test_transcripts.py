"""Reading model calls and answers from the records that agents keep."""

import contextlib
import fcntl
import json
import os
import sqlite3
import subprocess
import time

import pytest

from agyd.agents.registry import agent_named
from agyd.agents.transcripts import RecordedReply
from agyd.system import os_api


def append(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(f"{json.dumps(each)}\n" for each in records)


def test_gemini_clis_calls_and_its_subagents_count_once_and_in_their_own_turn(tmp_path):
    def call(minute, total, **more):
        tokens = {"total": total, "cached": 30, "output": 10, "thoughts": 5}
        return {"timestamp": f"2020-01-01T00:0{minute}:00Z", "tokens": tokens, "model": "pro", **more}

    chats = tmp_path / ".gemini/tmp/project/chats"
    append(own := chats / "session-1-abcd.jsonl", call(1, 9000))
    append(subagent := chats / "abcd/sub.jsonl", call(2, 9000))
    transcript = agent_named("gemini").transcript("abcd", {"HOME": str(tmp_path)})
    mark = transcript.mark()
    append(own, call(3, 145), call(3, 145, toolCalls=[{}]))
    append(subagent, call(4, 545))
    calls = [(*each[1:6], each.context) for each in transcript.calls_since(mark)]
    assert calls == [("pro", 100, 30, 0, 15, 145), ("pro", 500, 30, 0, 15, 0)]
    assert transcript.calls_since(mark) == []


def test_opencodes_calls_and_answer_come_from_its_database(tmp_path):
    transcript = agent_named("opencode").transcript("own", {"XDG_DATA_HOME": str(tmp_path)})
    assert (transcript.mark(), transcript.calls_since(0), transcript.reply_since(0)) == (0, [], None)
    (tmp_path / "opencode").mkdir()
    with contextlib.closing(sqlite3.connect(tmp_path / "opencode/opencode.db", isolation_level=None)) as database:
        database.executescript("""
            CREATE TABLE session (id, parent_id);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, data);
            INSERT INTO session VALUES ('own', NULL), ('child', 'own'), ('other', NULL);
        """)

        def add_call(number, session):
            tokens = {"input": number, "output": 10, "reasoning": 5, "cache": {"read": 30, "write": 7}}
            data = json.dumps({"role": "assistant", "modelID": "m", "cost": 0.5, "tokens": tokens, "finish": "length"})
            database.execute("INSERT INTO message VALUES (?, ?, ?, ?)", (f"m{number}", session, number, data))

        add_call(1, "own")
        mark = transcript.mark()
        for number, session in enumerate(("own", "child", "other"), start=2):
            add_call(number, session)
        for number, (text, span) in enumerate((("Broken", {"start": 1}), ("Kept", {"start": 2, "end": 3}))):
            part = json.dumps({"type": "text", "text": text, "time": span})
            database.execute("INSERT INTO part VALUES (?, 'm2', ?)", (number, part))
    calls = [(*each[1:6], each.cost_usd, each.context) for each in transcript.calls_since(mark)]
    assert calls == [("m", 2, 30, 7, 15, 0.5, 54), ("m", 3, 30, 7, 15, 0.5, 0)]
    assert transcript.reply_since(mark) == RecordedReply("Kept", is_cut_off=True)


def test_an_answer_is_not_taken_for_empty_when_opencodes_database_is_locked_between_two_reads(tmp_path, monkeypatch):
    transcript = agent_named("opencode").transcript("own", {"XDG_DATA_HOME": str(tmp_path)})
    (tmp_path / "opencode").mkdir()
    with contextlib.closing(sqlite3.connect(tmp_path / "opencode/opencode.db", isolation_level=None)) as database:
        database.executescript("""
            CREATE TABLE session (id, parent_id);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, data);
            INSERT INTO message VALUES ('m', 'own', 1, '{"role": "assistant", "finish": "stop"}');
        """)
        assert transcript.reply_since(0) == RecordedReply("", is_cut_off=False)
        database.execute("""INSERT INTO part VALUES (1, 'm', '{"type": "text", "text": "Done", "time": {"end": 1}}')""")
        read = transcript._messages_since
        monkeypatch.setattr(
            transcript, "_messages_since", lambda mark: (read(mark), database.execute("BEGIN EXCLUSIVE"))[0]
        )
        assert transcript.reply_since(0) is None


def test_a_turn_that_begins_while_opencodes_database_is_locked_is_not_charged_for_earlier_calls(tmp_path):
    transcript = agent_named("opencode").transcript("own", {"XDG_DATA_HOME": str(tmp_path)})
    (tmp_path / "opencode").mkdir()
    with contextlib.closing(sqlite3.connect(tmp_path / "opencode/opencode.db", isolation_level=None)) as database:
        database.executescript("""
            CREATE TABLE session (id, parent_id);
            CREATE TABLE message (id, session_id, time_created, data);
        """)

        def add_call(id, seconds_from_now):
            data = json.dumps({"role": "assistant", "tokens": {"input": 5}})
            at = int((time.time() + seconds_from_now) * 1000)
            database.execute("INSERT INTO message VALUES (?, 'own', ?, ?)", (id, at, data))

        add_call("earlier", -1)
        database.execute("BEGIN EXCLUSIVE")
        mark = transcript.mark()
        database.execute("COMMIT")
        add_call("later", 1)
    assert [call[0] for call in transcript.calls_since(mark)] == ["later"]


@pytest.mark.parametrize(
    ("agent", "path"),
    [
        ("claude", ".claude/projects/p/abcd.jsonl"),
        ("codex", ".codex/sessions/2027/01/01/rollout-1-abcd.jsonl"),
        ("gemini", ".gemini/tmp/p/chats/session-1-abcd.jsonl"),
    ],
)
def test_the_search_command_finds_a_word_in_that_conversation_alone(tmp_path, agent, path):
    append(tmp_path / path, "nine herons")
    append(tmp_path / path.replace("abcd", "other"), "ten herons")
    command = agent_named(agent).how_to_search("abcd", {"HOME": str(tmp_path)}).replace("WORD", "heron")
    assert subprocess.check_output(command, shell=True, text=True) == '"nine herons"\n'


def test_a_conversation_is_open_only_while_a_process_has_it(tmp_path):
    def open_in(conversation):
        return [
            name for name in ("claude", "codex") if agent_named(name).is_open(conversation, {"HOME": str(tmp_path)})
        ]

    session = {"pid": os.getpid(), "procStart": os_api.start_stamp(os_api.process(os.getpid())), "sessionId": "abcd"}
    append(tmp_path / ".claude/sessions/1.json", session)
    append(tmp_path / ".claude/sessions/2.json", session | {"sessionId": "stale", "procStart": "0"})
    append(lock := tmp_path / ".codex/thread-writer-locks/abcd.lock")
    assert (open_in("abcd"), open_in("stale")) == (["claude"], [])
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert open_in("abcd") == ["claude", "codex"]


def test_codexs_calls_are_read_from_its_transcript(tmp_path):
    counts = {"total_tokens": 1000, "cached_input_tokens": 300, "cache_write_input_tokens": 50, "output_tokens": 20}
    record = {"type": "token_usage_record", "payload": {"usage": counts}}
    append(tmp_path / ".codex/sessions/2027/01/01/rollout-1-abcd.jsonl", {"type": "other"}, record)
    [call] = agent_named("codex").transcript("abcd", {"HOME": str(tmp_path)}).calls_since(0)
    assert (call.input, call.cached_input, call.cache_write, call.output) == (630, 300, 50, 20)
