"""Google's real engine, as a worker with a scripted model, calls the installed MCP server."""

import re

from agyd.agents.agy.plugin import SERVER_IN_AGY
from tests.engine import ScriptedModel, call, install


def tool(name, /, **arguments):
    return call("call_mcp_tool", ServerName=SERVER_IN_AGY, ToolName=name, Arguments=arguments)


def next_page(request):
    return tool("next_page", cursor=re.search(r'next_page\(cursor="(.*?)"', request.tool_results[-1])[1])


def test_the_engine_calls_the_tools_as_itself_and_is_shown_whole_pages(world):
    world.ctl("install")
    script = [
        tool("query_transcript", stepIndex=0),
        next_page,
        tool("send_mail", to="user", text="hello from the engine"),
        tool("read_turn", name="nobody"),
        "finished",
    ]
    with ScriptedModel(script) as model:
        world.launch("w", env={"AGY_BIN": str(install(world.root / "an engine", model.url))})
        assert world.out("converse", "w", "first " + "語 " * 1500 + "last") == "finished"
    first, second, sent, refused = model.requests[-1].tool_results
    assert "> first 語" in first and "語 last" in second
    assert "for user" in sent and "no worker is named 'nobody'" in refused
    [message] = world.json("inbox", "--name", "user")["messages"]
    assert (message["sender"], message["text"]) == ("w", "hello from the engine")
    assert message["sender_cwd"] == str(world.project)
