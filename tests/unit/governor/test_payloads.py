import json
import os
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agyd.agents.agy import hooks, tools
from agyd.protocol.policy import GovernorSettings

CAPTURES = os.environ.get("AGYD_CAPTURES")
seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)
values = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.integers(), max_size=1)


@pytest.mark.parametrize("file", sorted(Path(CAPTURES, "hooks").glob("*.json")) if CAPTURES else [])
def test_every_captured_payload_decodes(file):
    payload = hooks.decode_payload(file.read_bytes())
    assert payload.conversation_id == json.loads(file.read_bytes())["conversationId"]
    assert isinstance(tools.normalise(payload), tools.Other) == (payload.tool_call is None)
    assert not hooks.is_subagent(payload)


@pytest.mark.parametrize("raw", [b"", b"{}", b"[]", b"\xff", b'{"conversationId":""}', b'{"a":' + b"[" * 9999])
def test_garbage_is_no_payload(raw):
    assert hooks.decode_payload(raw) is None


@seeded
@given(st.binary(max_size=4), st.integers(0, 60))
def test_a_damaged_payload_decodes_or_is_refused(noise, at):
    raw = b'{"conversationId":"c","stepIdx":3,"toolCall":{"name":"x"}}'
    payload = hooks.decode_payload(raw[:at] + noise + raw[at:])
    assert payload.conversation_id if payload else noise


@seeded
@given(
    st.sampled_from(["run_command", "view_file", "write_file", "manage_task", "schedule", "grep_search"]),
    st.dictionaries(
        st.sampled_from(["CommandLine", "Cwd", "Path", "StartLine", "TaskId", "DurationSeconds", "Includes"]),
        values,
    ),
)
def test_any_arguments_give_a_well_typed_call_with_absolute_paths(name, args):
    call = tools.normalise(hooks.Payload(conversation_id="c", tool_call=hooks.ToolCall(name, args)))
    assert msgspec.convert(msgspec.structs.asdict(call), type(call)) == call
    assert getattr(call, "path", getattr(call, "cwd", "/")).startswith("/")


@pytest.mark.parametrize(
    ("conversation", "said", "expected"), [("a-b", "", True), ("a-b", "hi", False), ("a" * 32, None, True)]
)
def test_a_subagent_is_one_that_no_user_has_spoken_to(conversation, said, expected):
    raw = json.dumps({"conversationId": conversation, "lastUserInput": said}).encode()
    assert hooks.is_subagent(hooks.decode_payload(raw)) == expected


def test_answers_hold_only_the_keys_that_agy_accepts():
    assert json.loads(hooks.inject("x")) == {"injectSteps": [{"systemMessage": {"systemMessage": "x"}}]}
    assert json.loads(hooks.keep_going("x")) == {"decision": "continue", "reason": "x"}
    assert json.loads(hooks.overwrite({"A": 1})) == {"decision": "allow", "overwrite": {"A": 1}}
    assert hooks.overwrite({}) == b""


@pytest.mark.parametrize("table", [{"profil": "strict"}, {"rules": {"profil": "off"}}])
def test_a_wrong_setting_is_named(table):
    with pytest.raises(msgspec.ValidationError, match="profil"):
        msgspec.convert(table, GovernorSettings)
