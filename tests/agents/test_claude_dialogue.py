"""Lines that the scripted model cannot draw from Claude Code, in the forms that its makers document."""

import json

import pytest

from agyd.agents.claude.dialogue import ClaudeDialogue
from agyd.agents.dialogue import Ended, Options, PromptContext, Text, Unknown


def said(*lines):
    dialogue = ClaudeDialogue(PromptContext("1", Options("/"), "conversation"))
    dialogue.prompted = True
    return dialogue, [fact for line in lines for fact in dialogue.take(json.dumps(line).encode())]


def assistant(*blocks, usage=None, **fields):
    return {"type": "assistant", "message": {"id": "m", "content": blocks, "usage": usage}, **fields}


def test_what_is_read_from_the_cache_is_context_but_is_not_charged():
    usage = {"input_tokens": 5, "cache_creation_input_tokens": 100, "cache_read_input_tokens": 9000, "output_tokens": 1}
    delta = {"type": "message_delta", "delta": {"stop_reason": None}, "usage": {"output_tokens": 20}}
    total = {"inputTokens": 5, "cacheCreationInputTokens": 100, "cacheReadInputTokens": 9000, "outputTokens": 20}
    _, facts = said(
        {"type": "stream_event", "event": {"type": "message_start", "message": {"id": "m", "usage": usage}}},
        assistant({"type": "thinking", "thinking": "Hm."}, usage=usage),
        {"type": "stream_event", "event": delta},
        {"type": "result", "is_error": False, "result": "Done.", "modelUsage": {"a-model": total}},
    )
    *counts, ended = facts
    assert [(each.tokens, each.context) for each in counts] == [(106, 9106), (106, 9106), (125, 9125)]
    assert ended.total == 125


def test_an_answer_that_was_not_streamed_is_a_remark_too():
    assert said(assistant({"type": "text", "text": "Whole."}))[1] == [Text(0, "Whole.", False)]


@pytest.mark.parametrize(
    ("error", "limit", "expected"),
    [
        ("billing_error", {}, ("quota_exhausted", True, None)),
        ("rate_limit", {"status": "rejected", "resetsAt": 7}, ("quota_exhausted", True, 7)),
        ("rate_limit", {"status": "allowed_warning", "resetsAt": 7}, ("rate_limited", False, None)),
        ("server_error", {"status": "rejected", "resetsAt": 7, "isUsingOverage": True}, ("rate_limited", False, None)),
    ],
)
def test_only_a_quota_that_is_used_up_holds_other_turns(error, limit, expected):
    result = {"type": "result", "is_error": True, "subtype": "success", "result": "Its words."}
    dialogue, facts = said({"type": "rate_limit_event", "rate_limit_info": limit}, assistant(error=error), result)
    failure = dialogue.failure([])
    assert (failure.reason, failure.holds, failure.reset_at) == expected and isinstance(facts[-1], Ended)


@pytest.mark.parametrize("line", [[], "text", {"type": "new_kind"}, {"type": "assistant", "message": 1}])
def test_a_line_of_an_unknown_shape_is_kept_and_ends_nothing(line):
    assert said(line)[1] == [Unknown(json.dumps(line))]


@pytest.mark.parametrize("odd", [{"result": "Cut \ud83d"}, {"result": "Cut \ufffd", "modelUsage": []}])
def test_a_result_with_half_a_character_or_an_odd_field_still_ends_the_turn(odd):
    dialogue, [ended] = said({"type": "result", "is_error": False, **odd})
    assert (ended.answer, dialogue.failure([])) == ("Cut \ufffd", None)
