"""The dialogues of Codex and ACP, on lines that no scripted model can make the real programs print."""

import json

import pytest

from agyd.agents import tool_hooks
from agyd.agents.dialogue import Options, PromptContext
from agyd.agents.registry import agent_named
from agyd.agents.tool_hooks import Runs, Writes
from agyd.workers.journal import Kind, Record
from agyd.workers.outcome import judge, tokens_used
from agyd.workers.progress import Progress


def follow(agent, *messages, context=0):
    """A turn on a warm process."""
    prompt_context = PromptContext("7.0", Options("/w"), "S", context=context)
    progress = Progress(agent, agent_named(agent).dialogue(prompt_context), 7)
    lines = [(Kind.PROMPT, b"7.0"), *((Kind.OUT, json.dumps(each).encode()) for each in messages)]
    for kind, data in lines:
        progress.take(Record(kind, 0, data))
    return progress


STARTED = {"id": "7.0:turn/start", "result": {"turn": {"id": "T"}}}


def codex(method, thread="S", **params):
    return {"method": method, "params": {"threadId": thread, **params}}


def item(type, id="i", **fields):
    return [codex(f"item/{stage}", item={"type": type, "id": id, **fields}) for stage in ("started", "completed")]


def completed(turn="T", status="completed", **error):
    return codex("turn/completed", turn={"id": turn, "status": status, "error": error or None})


def used(total, last, cached=0):
    counts = [{"totalTokens": each, "cachedInputTokens": cached} for each in (total, last)]
    return codex("thread/tokenUsage/updated", tokenUsage=dict(zip(("total", "last"), counts, strict=True)))


def test_codex_ends_only_on_its_own_turn_in_whichever_order_it_is_named():
    answer = item("agentMessage", text="Mine.")
    assert follow("codex", STARTED, *answer, completed("earlier")).ended is None
    assert judge(follow("codex", *answer, completed(), STARTED)).reply == "Mine."


def test_codex_is_charged_once_for_each_call_and_not_for_its_cache():
    old, call = used(5000, 900), used(6000, 1000, cached=400)
    assert follow("codex", STARTED, old, old, completed(status="failed")).tokens == 0
    progress = follow("codex", STARTED, *item("reasoning"), call, call, completed())
    assert (progress.tokens, progress.context, tokens_used(progress, 5000)) == (600, 1000, (600, 5600))


def test_codex_holds_until_the_last_full_window_ends():
    def reset(weekly):
        windows = {
            "primary": {"usedPercent": 100, "resetsAt": 10},
            "secondary": {"usedPercent": weekly, "resetsAt": 99},
        }
        limits = {"method": "account/rateLimits/updated", "params": {"rateLimits": windows}}
        end = completed(status="failed", message="No more.", codexErrorInfo="usageLimitExceeded")
        return judge(follow("codex", STARTED, limits, end)).failure.reset_at

    assert (reset(40), reset(100)) == (10, 99)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ({"codexErrorInfo": "serverOverloaded"}, "rate_limited"),
        ({"codexErrorInfo": {"httpConnectionFailed": {"httpStatusCode": None}}}, "rate_limited"),
        ({"codexErrorInfo": "other", "message": "Missing environment variable: `KEY`."}, "signed_out"),
        ({"codexErrorInfo": "aCauseYetToBeInvented"}, "agy_error"),
    ],
)
def test_codex_failures(error, reason):
    assert judge(follow("codex", STARTED, completed(status="failed", **error))).reason == reason


def test_each_file_of_a_codex_patch_is_a_write():
    patch = "*** Begin Patch\n*** Update File: a b\n*** Move to: c\n+*** Add File: no\n*** Delete File: /d\r\n"
    in_shell = f"cd sub && apply_patch <<'E'\n{patch}E"

    def acts(tool, command):
        return agent_named("codex").acts_of(tool_hooks.Payload("PreToolUse", "/w", tool, {"command": command}))

    assert acts("apply_patch", patch) == [Writes("a b"), Writes("c"), Writes("/d")]
    assert acts("Bash", in_shell) == [Runs(in_shell), Writes("sub/a b"), Writes("sub/c"), Writes("/d")]


def update(kind, session="S", **fields):
    return {"method": "session/update", "params": {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}}


def chunk(text, kind="agent_message_chunk", **fields):
    return update(kind, content={"type": "text", "text": text}, **fields)


def answer(**fields):
    return {"id": "7.0:session/prompt", **(fields or {"result": {"stopReason": "end_turn"}})}


def test_a_remark_before_the_last_tool_is_no_answer():
    ran = update("tool_call", toolCallId="t", status="completed")
    said = item("agentMessage", text="I will look.")
    for progress in (
        follow("other", chunk("I will look."), ran, answer()),
        follow("codex", STARTED, *said, *item("commandExecution", "c"), completed()),
    ):
        assert judge(progress)[::2] == ("empty_reply", "I will look.")


def test_an_acp_answer_is_the_last_message_of_its_own_session():
    lines = [chunk("First.", messageId="1"), chunk("La", messageId="2"), chunk("x", session="sub")]
    assert judge(follow("other", *lines, chunk("st.", messageId="2"), answer())).reply == "Last."


def test_gemini_starts_its_answer_again_after_a_broken_stream():
    broken = chunk("Retrying", "agent_thought_chunk", _meta={"retry": True})
    lines = [chunk("Who"), broken, chunk("[MODE_UPDATE] plan"), chunk("Whole."), answer()]
    assert judge(follow("gemini", *lines)).reply == "Whole."


def test_an_acp_turn_is_charged_its_growth_until_its_count_comes():
    sizes = [update("usage_update", used=size) for size in (1500, 400, 600)]
    assert follow("other", *sizes, context=1000).tokens == 700
    end = answer(result={"stopReason": "end_turn", "usage": {"totalTokens": 2500, "cachedReadTokens": 1000}})
    assert tokens_used(follow("other", *sizes, end, context=1000), None)[0] == 1500


@pytest.mark.parametrize(
    ("code", "message", "reason", "wait"),
    [
        (
            429,
            "You exceeded your current quota. Please retry in 31.5s.\nSuggested retry after 32s.",
            "rate_limited",
            None,
        ),
        (429, "Your quota will reset after 4h28m20s.", "quota_exhausted", 16100),
        (429, "You have exhausted your daily quota on this model.", "quota_exhausted", None),
        (503, "The model is busy.", "rate_limited", None),
        (400, "API key not valid.", "signed_out", None),
        (-32603, "You've hit your 5-hour limit", "quota_exhausted", None),
        (-32603, "EDQUOT: disk quota exceeded, write", "agy_error", None),
        (429, "Slow down. Retry after 1s1s.", "rate_limited", None),
    ],
)
def test_acp_errors(code, message, reason, wait):
    failure = judge(follow("other", answer(error={"code": code, "message": message}))).failure
    assert (failure.reason, failure.holds, failure.reset_in) == (reason, reason == "quota_exhausted", wait)


@pytest.mark.parametrize(
    "end", [{"result": {"stopReason": "max_tokens"}}, {"result": None}, {"result": "done"}, {"error": "no"}]
)
def test_only_end_turn_is_success_and_an_unreadable_answer_still_ends_the_turn(end):
    progress = follow("other", chunk("Half"), answer(**end))
    assert progress.ended and judge(progress)[::2] == ("agy_error", "Half")
