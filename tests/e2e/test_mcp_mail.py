"""Whose mail an MCP caller takes, and when it counts as read."""

import json

import pytest

from tests.e2e.mcp_pipe import Pipe
from tests.harness import until


def call_as_codex(pipe, thread, tool, **arguments):
    meta = {"x-codex-turn-metadata": {"thread_id": thread}}
    return pipe.begin("tools/call", name=tool, arguments=arguments, _meta=meta)


@pytest.mark.thorough
def test_each_codex_thread_has_its_own_mail_and_a_page_that_is_never_written_stays_unread(world):
    pipe = Pipe(world)
    for name in ("one", "two"):
        world.session(name, CODEX_THREAD_ID=f"th-{name}")
        world.ctl("send", name, f"for {name}")
    page = json.dumps(pipe.answer(call_as_codex(pipe, "th-one", "read_mail")))
    assert "for one" in page and "for two" not in page
    until(lambda: world.peer("one")["unread"] == 0)

    pipe.process.stdout.close()
    world.ctl("wait", "--name", "two")
    call_as_codex(pipe, "th-two", "read_mail", timeout=30)
    until(lambda: world.peer("two")["status"] == "waiting")
    world.ctl("send", "two", "never seen")
    until(lambda: world.peer("two")["status"] != "waiting")
    assert "> never seen" in world.out("wait", "--name", "two", "--timeout", 5)
