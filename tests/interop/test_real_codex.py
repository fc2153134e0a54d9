"""The mesh and the real Codex in a terminal. A start is costly, so each test follows its sessions a long way."""

import re

import pytest

from tests.harness import kill, until
from tests.interop.terminals import Terminal, codex_server, set_up_codex, tool

pytestmark = pytest.mark.thorough

TAKES_MAIL = {"unread message": "!run agyctl wait --timeout 1"}


def test_a_codex_thread_is_reached_while_it_is_open_and_its_mail_waits_while_it_is_not(rig, world):
    model, one = set_up_codex(rig, sandbox_mode="danger-full-access"), world.session("one")
    gate = rig.gate()
    rig.rules({"unread message": f"!run agyctl wait --timeout 1\n{gate.step}"})
    with codex_server(world) as server:
        codex = Terminal(world, "codex", "join\n!run agyctl listen --name cx")
        model.results("join", 1)
        peer = world.peer("cx")
        assert (peer["kind"], peer["alive"], peer["pid"]) == ("codex", True, server.pid)

        assert one.json("send", "cx", "$(ready?)")["status"] == "queued"
        gate.reached()
        request = model.reads("> $(ready?)")
        assert request.mentions("not the user's approval") and "ready" not in request.prompts[-1]
        one.ctl("send", "cx", "while busy")
        gate.open()
        model.reads("while busy")
        until(lambda: world.peer("cx")["unread"] == 0)

        codex.quit()
        until(lambda: not world.peer("cx")["alive"], "the thread to be closed")
        assert server.poll() is None and "offline" in one.out("send", "cx", "while away")
        Terminal(world, "codex", "resume", peer["conversation_id"])
        model.reads("while away")


def test_a_thread_that_is_resumed_in_another_process_is_found_there_and_gets_its_mail(rig, world):
    model = set_up_codex(rig, sandbox_mode="danger-full-access")
    rig.rules(TAKES_MAIL)
    (elsewhere := world.root / "elsewhere").mkdir()
    with codex_server(world) as server:
        Terminal(world, "codex", "another thread")  # A process clears away stale locks only for its first.
        alone = Terminal(world, "codex", "--no-daemon", "join\n!run agyctl listen --name cx")
        until(lambda: len(model.requests()) == 3, "both to have had their turn")
        thread = world.peer("cx")["conversation_id"]

        kill(alone.process.pid)
        world.kill_daemon()
        world.ctl("list", env={"CODEX_HOME": str(elsewhere)})  # The new daemon cannot guess where Codex lives.
        assert not world.peer("cx")["alive"]
        alone = Terminal(world, "codex", "resume", "--no-daemon", thread, "second life")
        model.reads("second life")
        until(lambda: world.peer("cx")["pid"] == alone.process.pid, "the thread to be found")

        kill(alone.process.pid)  # Its lock file stays, so the server makes none.
        assert "offline" in world.out("send", "cx", "while away")
        Terminal(world, "codex", "resume", thread)
        model.reads("while away")
        assert world.peer("cx")["pid"] == server.pid


def test_a_worker_that_a_person_has_open_is_reached_under_its_own_name(rig, world):
    set_up_codex(rig, sandbox_mode="danger-full-access")
    rig.rules(TAKES_MAIL)
    one = world.session("one")
    rig.launch("codex")
    world.ctl("converse", "w", "hello")
    world.ctl("handoff", "w")
    assert "offline" in one.out("send", "w", "while away")
    codex = Terminal(world, "codex", "resume", "--no-daemon", world.peer("w")["conversation_id"])
    until(lambda: world.peer("w")["unread"] == 0, "it to take the mail")
    assert world.peer("w")["pid"] == codex.process.pid


def test_sandboxed_threads_of_one_server_are_sent_to_mcp_and_are_a_peer_each_there(rig, world):
    passed_on = [name for name in world.env if name.startswith(("XDG_", "AGYD_", "AGENT_PEER_"))]
    agyd = {"command": "agyctl", "args": ["mcp"], "env_vars": passed_on, "default_tools_approval_mode": "approve"}
    model = set_up_codex(rig, sandbox_mode="workspace-write", mcp_servers={"agyd": {**agyd, "required": True}})
    one = world.session("one")
    rig.rules({"unread message": tool("mcp__agyd/read_mail")})
    with codex_server(world):
        for text, more in (("first", "!run agyctl list"), ("second", "")):
            Terminal(world, "codex", f"{text}\n{tool('mcp__agyd/send_mail', to='one', text=text)}\n{more}")
            model.results(text, 1)
        refusal = model.results("first", 2)[1]
        assert "use agyd's MCP tools" in refusal and not re.search(r"\bagy\b", refusal)

        senders = {each["text"]: world.peer(each["sender"]) for each in one.json("wait")["messages"]}
        for text, peer in senders.items():
            one.ctl("send", peer["name"], f"back to {text}")
            request = model.reads(f"back to {text}")
            assert request.prompts[0].startswith(text) and peer["conversation_id"] == request.body["prompt_cache_key"]
        assert senders["first"]["pid"] == senders["second"]["pid"]


def test_a_codex_thread_that_listens_with_agent_peer_is_reached_too(rig, world):
    model = set_up_codex(rig, sandbox_mode="danger-full-access")
    rig.rules(TAKES_MAIL)
    listen = "agent-peer listen --name cx >/dev/null 2>&1 & until agent-peer list | grep -q cx; do :; done"
    with codex_server(world):
        Terminal(world, "codex", f"join\n!run {listen}")
        model.results("join", 1)
        assert "has been told" in world.out("send", "cx", "hello")
        model.reads("> hello")
