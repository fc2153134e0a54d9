"""The dialogues of Codex and ACP, on lines that no scripted model can make the real programs print."""

import json
import re
from datetime import datetime

import pytest

from agyd.agents import tool_hooks
from agyd.agents.dialogue import Options, PromptContext
from agyd.agents.registry import agent_named
from agyd.agents.tool_hooks import Runs, Writes
from agyd.agents.usage import QuotaReport, Window
from agyd.core.native_client import hook_command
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


SPAWNED = item("subAgentActivity", "s", kind="started", agentThreadId="child", model="mini")
CHILD_STARTED = codex("turn/started", "child", turn={"id": "C"})
CHILD_COMPLETED = codex("turn/completed", "child", turn={"id": "C", "status": "completed"})


def test_a_codex_turn_lasts_as_long_as_its_subagents_and_is_charged_for_them():
    parent = [STARTED, *SPAWNED, *item("agentMessage", text="Mine."), completed()]
    counts = {"totalTokens": 1000, "cachedInputTokens": 300, "cacheWriteInputTokens": 50, "outputTokens": 20}
    spent = codex("thread/tokenUsage/updated", "child", tokenUsage={"total": counts, "last": counts})
    assert follow("codex", *parent).ended is None and follow("codex", *parent, CHILD_STARTED).ended is None
    progress = follow("codex", *parent, CHILD_STARTED, spent, CHILD_COMPLETED)
    assert judge(progress)[::2] == (None, "Mine.") and (progress.tokens, progress.context) == (700, 0)
    assert [call[1:6] for call in progress.calls] == [("mini", 630, 300, 50, 20)]


def test_a_failed_codex_turn_stops_its_subagents():
    progress = follow("codex", STARTED, *SPAWNED, CHILD_STARTED, completed(status="failed"))
    [sent] = [json.loads(each.line) for each in progress.writes]
    assert (sent["method"], sent["params"]) == ("turn/interrupt", {"threadId": "child", "turnId": "C"})


def test_a_codex_answer_has_all_its_parts_and_no_commentary():
    phases = {"Hm.": "commentary", "One.": "partial_answer", "Two.": "final_answer", "Bye.": "commentary"}
    hm, one, two, bye = (item("agentMessage", text, text=text, phase=phase) for text, phase in phases.items())
    lines = [STARTED, *hm, *one, *item("commandExecution"), *two, *bye, completed()]
    assert judge(follow("codex", *lines)).reply == "One.\n\nTwo."


def test_codex_is_not_charged_again_for_the_last_turn_when_it_compacts():
    assert follow("codex", STARTED, *item("contextCompaction"), used(5000, 900), used(5100, 100)).tokens == 100


@pytest.mark.parametrize(
    ("words", "reset", "one_model"),
    [
        ("You've hit your usage limit. Try again at 10:26 PM.", datetime(2027, 1, 1, 22, 27), False),
        (
            "You've hit your usage limit for spark. Switch to another model, or try again at Jan 3rd, 2027 8:26 AM.",
            datetime(2027, 1, 3, 8, 27),
            True,
        ),
    ],
)
def test_codex_holds_the_models_that_its_message_names_until_the_time_in_it(words, reset, one_model):
    end = completed(status="failed", message=words, codexErrorInfo="usageLimitExceeded")
    end["params"]["turn"]["completedAt"] = datetime(2027, 1, 1, 9).timestamp()
    failure = judge(follow("codex", STARTED, end)).failure
    assert (failure.reset_at, failure.one_model) == (reset.timestamp(), one_model)


@pytest.mark.parametrize(("percent", "is_overage"), [(40, False), (100, True)])
def test_codex_reports_its_windows_and_whether_it_spends_credits(percent, is_overage):
    window = {"usedPercent": percent, "windowDurationMins": 300, "resetsAt": 9}
    limits = codex("account/rateLimits/updated", rateLimits={"primary": window, "credits": {"hasCredits": True}})
    [(report, _)] = follow("codex", limits).quota_reports
    assert report == QuotaReport([Window("five_hour", percent / 100, 9)], is_overage)


def test_an_acp_agent_that_reports_each_call_is_charged_for_each():
    call = chunk(
        "", _meta={"usage": {"inputTokens": 1000, "outputTokens": 10, "totalTokens": 1010, "cachedReadTokens": 100}}
    )
    end = answer(result={"stopReason": "end_turn", "usage": {"totalTokens": 9000}})
    progress = follow("other", update("usage_update", used=500), call, chunk("Done."), call, end)
    assert (progress.tokens, progress.context, judge(progress).reply) == (1820, 1010, "Done.")


@pytest.mark.parametrize("session", ["plain", "team:s1", "../up", "é" * 200, "base64.YQ"])
def test_any_session_id_is_kept_safely_and_resumed_by_whichever_method_works(session):
    def replies(conversation, *answers):
        dialogue = agent_named("other").dialogue(PromptContext("1", Options("/w"), conversation, cold=True))
        offers = {"loadSession": True, "sessionCapabilities": {"resume": {}}}
        greeting = {"id": "1:initialize", "result": {"protocolVersion": 1, "agentCapabilities": offers}}
        return [dialogue.take(json.dumps(each).encode()) for each in (greeting, *answers)][-1]

    [ready] = replies(None, {"id": "1:session/new", "result": {"sessionId": session}})
    assert re.fullmatch(r"\w[\w.-]*", ready.conversation, re.ASCII)
    [write] = replies(ready.conversation, {"id": "1:session/resume", "error": {"code": -32601}})
    sent = json.loads(write.line)
    assert (sent["method"], sent["params"]["sessionId"]) == ("session/load", session)


def test_opencode_is_stopped_when_its_log_shows_that_it_retries_a_used_up_quota():
    progress = follow("opencode")
    for words in ("Overloaded", "You exceeded your current quota."):
        assert progress.writes == []
        line = f'level=ERROR message="stream error" small=false agent=build error.error="AI_APICallError: {words}"'
        progress.take(Record(Kind.ERR, 0, line.encode()))
    assert [json.loads(each.line)["method"] for each in progress.writes] == ["session/cancel"]
    progress.take(Record(Kind.OUT, 0, json.dumps(answer(result={"stopReason": "cancelled"})).encode()))
    assert judge(progress).reason == "quota_exhausted"


def started(agent, *lines, conversation=None, **options):
    """Return a dialogue with a new process, and its facts from the last of the lines."""
    dialogue = agent_named(agent).dialogue(PromptContext("7.0", Options("/w", **options), conversation, cold=True))
    dialogue.prompted = True
    return dialogue, [dialogue.take(json.dumps(each).encode()) for each in lines][-1]


def test_codex_runs_with_no_sandbox_and_trusts_agyds_hooks_alone():
    ours = {
        "key": "ours",
        "currentHash": "1",
        "source": "sessionFlags",
        "command": hook_command(tool_hooks.BEFORE_TOOL),
    }
    theirs = ours | {"key": "theirs", "source": "project"}
    _, [write] = started("codex", {"id": "7.0:hooks/list", "result": {"data": [{"hooks": [ours, theirs]}]}})
    sent = json.loads(write.line)["params"]
    assert (sent["sandbox"], sent["approvalPolicy"]) == ("danger-full-access", "never")
    assert list(sent["config"]["hooks.state"]) == ["ours"]


@pytest.mark.parametrize(("skips", "reason"), [(False, "blocked"), (True, None)])
def test_codex_is_granted_nothing_and_is_blocked_by_that_only_if_prompts_are_not_skipped(skips, reason):
    opened = {"id": "7.0:thread/start", "result": {"thread": {"id": "S"}}}
    request = {"id": 1, "method": "item/commandExecution/requestApproval", "params": {"command": "rm x"}}
    dialogue, [write] = started("codex", opened, STARTED, request, skips_permissions=skips)
    dialogue.take(json.dumps(completed()).encode())
    failure = dialogue.failure([])
    assert (json.loads(write.line)["result"], failure and failure.reason) == ({"decision": "decline"}, reason)
