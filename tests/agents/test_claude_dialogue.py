"""Lines that the scripted model cannot draw from Claude Code, in the forms that its makers document."""

import json

import pytest

from agyd.agents.claude.dialogue import ClaudeDialogue
from agyd.agents.dialogue import Ended, Options, PromptContext, Text, ToolBegan, Unknown
from agyd.agents.usage import QuotaReport, Usage, Window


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


def streamed(id, text, stop=None):
    """With no `stop`, the stream breaks."""
    events = [
        {"type": "message_start", "message": {"id": id}},
        {"type": "content_block_delta", "delta": {"text": text}},
    ]
    events += [{"type": "message_delta", "delta": {"stop_reason": stop}}] if stop else []
    return [{"type": "stream_event", "event": event} for event in events]


def whole(*texts):
    return [assistant({"type": "text", "text": text}) for text in texts]


@pytest.mark.parametrize(
    "lines",
    [
        [*streamed("a", "One tw"), *whole("One two")],
        [*streamed("a", "One tw"), *streamed("b", "One two", "end_turn")],
        [*streamed("a", "On", "max_tokens"), *streamed("b", "e ", "max_tokens"), *streamed("c", "two", "end_turn")],
        [*streamed("a", "One ", "max_tokens"), *streamed("b", "tw"), *whole("two")],
        [*streamed("a", "Earlier.", "end_turn"), *whole("One ", "two")],
    ],
)
def test_the_last_remark_is_the_whole_answer_and_nothing_else(lines):
    texts = [fact for fact in said(*lines)[1] if isinstance(fact, Text)]
    assert "".join(each.piece for each in texts if each.step == texts[-1].step) == "One two"


@pytest.mark.parametrize(("mode", "reason"), [("bypassPermissions", None), ("default", "blocked")])
def test_a_denial_fails_the_turn_only_if_prompts_are_not_skipped(mode, reason):
    denial = {"type": "system", "subtype": "permission_denied", "decision_reason_type": "safetyCheck"}
    init = {"type": "system", "subtype": "init", "permissionMode": mode}
    failure = said(init, denial, {"type": "result", "is_error": False, "result": "Done."})[0].failure([])
    assert (failure and failure.reason) == reason


@pytest.mark.parametrize(("window", "model"), [("seven_day_opus", "opus"), ("seven_day", None), ("five_hour", None)])
def test_a_limit_names_its_window_and_its_models(window, model):
    limit = {"status": "rejected", "resetsAt": 7, "rateLimitType": window}
    event = {"type": "rate_limit_event", "rate_limit_info": limit}
    dialogue, facts = said(event, assistant(error="rate_limit"), {"type": "result", "is_error": True})
    assert facts[0] == QuotaReport([Window(window, 1, 7, model)]) and dialogue.failure([]).one_model == bool(model)


def test_windows_overage_cost_and_a_subagents_call_are_reported():
    limit = {"isUsingOverage": True, "unifiedWindows": {"five_hour": {"utilization": 0.4, "resetsAt": 9}}}
    counts = {"input_tokens": 1, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 30, "output_tokens": 4}
    call = assistant(usage=counts | {"cache_creation": {"ephemeral_1h_input_tokens": 5}}, parent_tool_use_id="t")
    call["message"]["model"] = "haiku"
    totals = {"total_cost_usd": 0.5, "modelUsage": {"haiku": {"outputTokens": 4, "costUSD": 0.5}}}
    event = {"type": "rate_limit_event", "rate_limit_info": limit}
    report, usage, cost, ended = said(event, call, {"type": "result", "is_error": False, "result": "Done.", **totals})[
        1
    ]
    assert report == QuotaReport([Window("five_hour", 0.4, 9)], is_using_overage=True)
    assert usage == Usage("m", "haiku", 1, 2, 30, 4, cache_write_1h=5, shows_context=False)
    assert (cost.usd, ended.total) == (0.5, 4)


def test_a_subagents_tool_call_is_shown_and_its_words_are_not():
    blocks = {"type": "text", "text": "Mine."}, {"type": "tool_use", "id": "u", "name": "Bash"}
    assert said(assistant(*blocks, parent_tool_use_id="t"))[1] == [ToolBegan(0, "Bash", None, {"subagent": True})]
