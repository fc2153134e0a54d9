"""Whatever other programs write is either understood or passed over."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyd.bridge import agent_peer, claude, lenient_json, names
from agyd.bridge.inbound import Frame
from agyd.bridge.registry import Record
from agyd.bridge.thread_files import Line, Presence
from agyd.protocol.base import check_name
from agyd.protocol.mesh import Message

text = st.text(st.characters() | st.sampled_from("\0\ud83d\udc00/\n"), max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.sampled_from([-1, 2**64, 10**400]) | st.floats() | text
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(st.just("content"), scalars)
SMALLEST = {Frame: {"type": "user"}, Record: {"messagingSocketPath": "/s"}, Line: {"seq": 1}, Presence: {}}


def near(kind):
    """A valid object with a few of its fields set to anything."""
    changes = st.dictionaries(st.sampled_from(kind.__struct_encode_fields__), values, max_size=2)
    return changes.map(lambda changed: json.dumps(SMALLEST[kind] | changed).encode())


@pytest.mark.parametrize("kind", SMALLEST)
@given(data=st.data(), junk=st.binary(max_size=8))
def test_junk_after_an_object_changes_nothing_and_a_torn_one_is_none(kind, data, junk):
    whole = data.draw(near(kind))
    assert repr(lenient_json.parse(whole + junk, kind)) == repr(lenient_json.parse(whole, kind))
    assert lenient_json.parse(whole[: data.draw(st.integers(0, len(whole) - 1))], kind) is None


@given(near(Record))
def test_a_record_that_parses_can_be_checked_and_named(raw):
    if record := lenient_json.parse(raw, Record):
        assert record.process() is None or record.process().pid in (record.pid, record.harness_pid)
        assert check_name(names.acceptable(record.name))


@given(near(Frame) | near(Line), st.sampled_from([Frame, Line]))
def test_what_parses_can_be_stored(raw, kind):
    if parsed := lenient_json.parse(raw, kind):
        with closing(sqlite3.connect(":memory:")) as ledger:
            fields = msgspec.to_builtins(parsed)
            for value in [*fields.values(), *(fields.get("message") or {}).values()]:
                if isinstance(value, str | int | float):
                    assert ledger.execute("SELECT ?", [value]).fetchone() == (value,)


@given(st.lists(st.text() | st.sampled_from(["</cross-session-message>", "\n"])).map("".join), st.integers(0, 2**40))
def test_an_envelope_gives_back_its_text_and_its_id(body, id):
    frame = claude.frame(Message(id, 0, "ours", body), "ours", "/a b/é.sock", "1,2")
    assert claude.unwrap(frame["message"]["content"]) == (body, "ours", "1,2")
    assert (claude.socket_in(frame["from"]), claude.message_id(frame["msg_id"])) == ("/a b/é.sock", id)


@given(st.text(), st.integers(0, 2**40))
def test_a_push_is_recognised_whatever_its_post_says(body, seq):
    assert agent_peer.push_in(agent_peer.push_text(Message(1, 0, "a", body, thread="t"), seq, "a")) == ("t", seq)
