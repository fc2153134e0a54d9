"""`agyctl mcp` over real pipes, with the real daemon. Workers are the stand-in."""

import re
import uuid

import pytest
from mcp import Client, StdioServerParameters

from agyctl.mcp.mesh import CALLS
from agyctl.mcp.pages import Pages
from agyctl.mcp.tool import bounded
from agyd.agents.agy.mcp import CALL_LIMIT
from agyd.core import message_text
from agyd.protocol.errors import NotFound
from tests.e2e.mcp_pipe import Pipe
from tests.harness import until
from tests.unit.transcript import logs

ME = logs.CONVERSATION
MY_NAME = f"agy-{ME[:8]}"


def bodies(page):
    return "\n".join(re.findall(r"(?m)^> (.*)", page))


async def test_the_sdks_client_finds_tools_that_say_what_they_do(world):
    logs.write(logs.logs_folder(world.home), logs.turns(2))
    async with Client(StdioServerParameters(command="agyctl", args=["mcp"], env=world.env)) as client:
        assert client.protocol_version == "2026-07-28"
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        result = await client.call_tool("read_transcript", meta={"antigravity.google/conversation_id": ME})
        [shield] = (await client.get_prompt("context_shield")).messages
    assert "> answer 3" in result.content[0].text
    assert "Never poll" in shield.content.text
    changing = {name for name, tool in tools.items() if not tool.annotations.read_only_hint}
    assert changing == {
        *("send_mail", "post_to_thread", "read_mail", "read_thread"),
        *("launch_worker", "converse", "stop_worker", "sync_installation"),
        *("interrupt_turn", "cancel_turns", "resume_worker", "roll_over_worker"),
        *("run_board", "answer_task", "retry_task", "revise_task", "drop_task", "stop_board"),
    }
    assert all(tools[name].annotations.destructive_hint for name in ("send_mail", "launch_worker", "converse"))
    assert all("type" in field for tool in tools.values() for field in tool.input_schema["properties"].values())
    assert tools["query_transcript"].input_schema["properties"]["stepIndex"]["type"] == "integer"


def test_an_old_client_is_served_and_mistakes_are_named(world):
    pipe = Pipe(world)
    assert pipe.greeting["protocolVersion"] == "2024-11-05"
    assert pipe.ask("no/such")["error"]["code"] == -32601
    assert "context_shield" in pipe.ask("prompts/get", name="other")["error"]["message"]
    assert "Did you mean read_turn" in pipe.call("read_turns", fails=True)
    assert "`turns`. read_transcript takes conversationId," in pipe.call("read_transcript", turns=1, fails=True)
    assert "lastTurns" in pipe.call("read_transcript", lastTurns=-1, fails=True)
    assert "not an agy conversation" in pipe.call("read_transcript", fails=True)
    assert "list_peers shows who is here" in pipe.call("send_mail", to="nobody", text="hi", fails=True)
    assert "absolute" in pipe.call("launch_worker", name="w", cwd=".", fails=True)
    assert "cursor" in pipe.call("next_page", cursor="a-²", fails=True)
    for odd in ("a\0b", "x" * 5000):
        pipe.call("read_transcript", conversationId=odd, fails=True)
        pipe.call("read_thread", thread=odd, fails=True)
    pipe.call("read_message", id=10**30, fails=True)
    pipe.process.stdin.close()
    assert pipe.process.wait(30) == 0
    assert "Traceback" not in pipe.process.stderr.read()


def test_transcripts_come_in_pages_and_every_cut_can_be_followed(world):
    long = "\n".join(f"line {n} 日本語" for n in range(1500))
    other = str(uuid.uuid4())
    logs.write(logs.logs_folder(world.home), logs.turns(3))
    path = logs.write(logs.logs_folder(world.home, other), [logs.prompt(0, "go"), logs.reply(1, long)])
    pipe = Pipe(world)
    assert "question 2" not in pipe.call("read_transcript", as_=ME, root=other, lastTurns="1", mode=None)
    assert "1 matching step" in pipe.call("query_transcript", as_=ME, query="ANSWER 3", summaryOnly=True)
    assert "HEALTHY" in pipe.call("check_context_health", transcriptPath=str(path))
    compact = pipe.call("read_transcript", as_=ME, conversationId=other)
    first = pipe.follow(compact, "query_transcript", as_=ME)
    path.unlink()
    assert bodies(pipe.all_pages(first)) == long


def test_the_page_size_can_be_raised(world):
    logs.write(logs.logs_folder(world.home), [logs.prompt(0, "word " * 5000)])
    page = Pipe(world, "--page-bytes", "9000").call("query_transcript", as_=ME, stepIndex=0, limit=9000)
    assert len(page) > 8000


def test_only_the_latest_long_results_are_kept():
    pages = Pages(2000)
    cursors = [re.search(r'cursor="(.*)"', pages.first("x" * 3000))[1] for _ in range(33)]
    assert set(pages.next(cursors[1])) == {"x"}
    with pytest.raises(NotFound):
        pages.next(cursors[0])


def test_no_wait_outlasts_agys_limit_or_lasts_for_ever():
    assert 0 < bounded(0) < bounded(5) == 5 < bounded(1e9) < CALL_LIMIT


def test_a_caller_is_an_agent_and_never_the_user(world):
    world.launch("w")
    pipe = Pipe(world)
    assert "No unread message" in pipe.call("read_mail")
    for how in ({}, {"as_": ME}, {"as_": uuid.uuid4().hex, "root": ME}):
        pipe.call("converse", name="w", text="hello", **how)
    senders = [re.match(r"\[prompt from (\S+)", prompt)[1] for prompt in world.prompts()]
    assert senders[1:] == [MY_NAME, MY_NAME]
    assert world.peer(senders[0])["pid"] == world.peer(MY_NAME)["pid"] == pipe.process.pid
    assert "subagent" in pipe.call("read_mail", as_=uuid.uuid4().hex, root=ME, fails=True)


@pytest.mark.thorough
def test_mail_is_marked_read_a_page_at_a_time_and_none_is_lost(world):
    pipe, agyd = Pipe(world), world.client()
    assert "No unread message" in pipe.call("read_mail", as_=ME)
    texts = [f"{n} " + "é" * 400 for n in range(9)] + ["".join(f"{n}語" for n in range(4000))]
    for text in texts:
        agyd.send(MY_NAME, text)
    received = []
    while len(received) < len(texts):
        page = pipe.call("read_mail", as_=ME)
        assert "agyctl" not in page and "next_page" not in page
        received += bodies(page).split("\n")
        left = len(texts) - len(received)  # The daemon hears of a page only after it has been written.
        until(lambda left=left: world.peer(MY_NAME)["unread"] == left, "the page to be confirmed")
        assert ("remaining: read_mail()" in page) == (len(received) < len(texts))
        while "read_message(" in page:
            page = pipe.follow(page, "read_message")
            received[-1] += bodies(page)
    assert received == texts
    pipe.follow(page, "send_mail", text="got it", as_=ME)
    [answer] = agyd.wait(timeout=1).messages
    assert (answer.sender, answer.text, answer.reply_to) == (MY_NAME, "got it", len(texts))


def test_calls_take_no_more_room_than_the_commands_that_the_daemon_measures():
    assert all(len(call) <= len(command) for call, command in zip(CALLS, message_text.COMMANDS, strict=True))


def test_a_thread_is_read_a_page_at_a_time(world):
    pipe, agyd = Pipe(world), world.client()
    texts = [f"{n} " + "x" * 900 for n in range(5)]
    for text in texts:
        agyd.post("plan", text)
    first = pipe.call("read_thread", thread="plan", as_=ME)
    second = pipe.follow(first, "read_thread", as_=ME)
    assert f"{bodies(first)}\n{bodies(second)}".split("\n") == texts
    assert "No unread post" in pipe.call("read_thread", thread="plan", as_=ME)
    assert "posted #6 in plan" in pipe.follow(second, "post_to_thread", text="agreed", as_=ME)


@pytest.mark.thorough
def test_a_wait_survives_a_daemon_restart_and_a_cancelled_one_takes_nothing(world):
    world.ctl("daemon", "start")
    world.hook("Stop", world.payload(ME))
    pipe = Pipe(world)

    def begin_waiting():
        meta = {"antigravity.google/conversation_id": ME}
        id = pipe.begin("tools/call", name="read_mail", arguments={"timeout": 60}, _meta=meta)
        until(lambda: world.peer(MY_NAME)["status"] == "waiting")
        return id

    pipe.notify("notifications/cancelled", requestId=begin_waiting())
    until(lambda: world.peer(MY_NAME)["status"] != "waiting")
    world.ctl("send", MY_NAME, "one", "--sender", "other")
    assert bodies(pipe.call("read_mail", as_=ME)) == "one"
    until(lambda: world.peer(MY_NAME)["status"] != "waiting")  # Until then a kill would have it handed over again.
    waiting = begin_waiting()
    world.kill_daemon()
    world.ctl("send", MY_NAME, "two", "--sender", "other")
    assert bodies(pipe.answer(waiting)["result"]["content"][0]["text"]) == "two"
    assert f"You are {MY_NAME}." in pipe.call("list_peers", as_=ME)
    begin_waiting()
    pipe.process.stdin.close()
    assert pipe.process.wait(30) == 0


@pytest.mark.thorough
def test_a_worker_is_driven_from_launch_to_stop(world):
    world.make_repository()
    pipe, gate = Pipe(world), world.gate()
    assert "skips permission prompts" in pipe.call("launch_worker", name="w", cwd=str(world.project))
    script = f"{gate.step}\n!run seq 100 | tee made.txt\n!say {'word ' * 2000}end"
    running = pipe.call("converse", name="w", text=script, timeout=0.05)
    assert "is still" in running
    gate.open()
    ended = pipe.all_pages(pipe.follow(running, "wait_for_turn"))
    assert ended.startswith("w turn 1: succeeded") and ended.endswith("word " * 2000 + "end")
    assert world.prompts() == [script]
    turn = pipe.all_pages(pipe.follow(ended, "read_turn"))
    assert "- made.txt" in turn and "\n99\n" not in turn
    assert "\n99\n" in pipe.all_pages(pipe.follow(turn, "read_turn"))
    queued = pipe.call("send_mail", to="w", text="!fail crash", notify=True)
    assert "failed (crashed)" in (failed := pipe.follow(queued, "wait_for_turn", fails=True))
    assert "agyctl" not in failed
    assert "w turn 2 failed" in pipe.call("read_mail", timeout=30)
    assert "agy --conversation" in pipe.call("stop_worker", name="w")
    assert world.out("status", "w") == "gone"


@pytest.mark.thorough
def test_an_agent_sees_and_steers_a_queue_by_following_what_it_is_told(world):
    pipe, gate = Pipe(world), world.gate()
    pipe.call("launch_worker", name="w", cwd=str(world.project), brief="Be kind.", onFailure="hold", **{"with": "agy"})
    for text in (f"{gate.step}\n!fail crash", "second", "third", "fourth"):
        pipe.call("send_mail", to="w", text=text)
    gate.reached()
    assert "Interrupted w turn 2" in pipe.call("interrupt_turn", name="w", turn=2)
    assert "all=true" in pipe.call("cancel_turns", name="w", fails=True)
    assert "Cancelled w turn 3" in pipe.call("cancel_turns", name="w", turn=3)
    gate.open()
    pipe.call("wait_for_turn", name="w", turn=1, fails=True)
    assert "4 turns: 3 failed, 1 queued" in pipe.call("list_turns", name="w")
    pipe.follow(pipe.call("list_workers"), "resume_worker")
    assert "fourth" in pipe.call("wait_for_turn", name="w")
    assert ["Be kind." in prompt for prompt in world.prompts()] == [True, False]

    steps = "\n".join(f'!tool search_web {{"query": "{n:0700}"}}' for n in range(30))
    pipe.all_pages(pipe.call("converse", name="w", text=f"{steps}\n!say Done."))
    first = pipe.all_pages(pipe.call("read_turn", name="w"))
    second = pipe.all_pages(pipe.follow(re.search("More steps follow.*", first)[0], "read_turn"))
    assert (first + second).count("### search_web") == 30


def test_a_worker_cannot_launch_past_the_depth_limit(world):
    world.configure(workers={"max_depth": 1})
    world.launch("w")
    world.ctl("converse", "w", "hello")
    conversation = world.json("status", "w")["conversation_id"]
    said = Pipe(world).call("launch_worker", name="x", cwd=str(world.project), as_=conversation, fails=True)
    assert "depth limit is 1" in said


def test_an_agent_can_check_and_repair_the_installation(world):
    pipe = Pipe(world)
    assert "problem plugin" in pipe.call("get_installation_status")
    assert "pending plugin" in pipe.call("sync_installation", checkOnly=True)
    assert not (world.home / ".gemini").exists()
    pipe.call("sync_installation")
    assert "problem" not in pipe.call("get_installation_status")
    assert not (world.home / ".gemini/antigravity-cli/settings.json").exists()
