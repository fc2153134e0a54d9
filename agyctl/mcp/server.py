"""This module serves the tools and the prompt over stdio, with the official SDK."""

from collections.abc import Mapping
from typing import Any

import anyio
import msgspec
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from agyctl.mcp.catalogue import TOOLS
from agyctl.mcp.handing_over import MailPage, Output
from agyctl.mcp.pages import Pages
from agyctl.mcp.tool import Session, Tool, as_calls, description_of, schema_of
from agyd import __version__
from agyd.agents.agy import plugin
from agyd.agents.agy.mcp import conversations_in
from agyd.protocol.base import is_safe_name
from agyd.protocol.errors import AgydError, BadUsage, NotFound
from agyd.text import did_you_mean, one_line, printable

Context = ServerRequestContext[Any]
SHIELD = types.Prompt(name="context_shield", description="Rules for spending a context window well.")


async def serve(page_bytes: int) -> None:
    async with anyio.create_task_group() as tasks:
        await _serve(Pages(page_bytes), Output(tasks))
        tasks.cancel_scope.cancel()


async def _serve(pages: Pages, output: Output) -> None:
    async def call_tool(context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        await output.caught_up()
        session = Session(conversations_in(meta := context.meta or {}), pages, codex_thread=_codex_thread_in(meta))
        try:
            text, failed = await _decode(call.name, call.arguments or {}).run(session), False
        except (AgydError, OSError) as error:
            text, failed = as_calls(printable(str(error))), True
        if isinstance(text, MailPage):
            output.expect(context.request_id, text)
        return types.CallToolResult(content=[types.TextContent(text=pages.first(text))], is_error=failed)

    server = Server[Any](
        plugin.PLUGIN_NAME,
        version=__version__,
        on_list_tools=_list_tools,
        on_call_tool=call_tool,
        on_list_prompts=_list_prompts,
        on_get_prompt=_get_prompt,
    )
    async with stdio_server(stdout=output) as (requests, answers):
        await server.run(requests, answers, server.create_initialization_options())


def _codex_thread_in(meta: Mapping[str, object]) -> str | None:
    """Return the Codex thread that made a call. Codex passes none of a thread's variables to a server."""
    turn = meta.get("x-codex-turn-metadata")
    thread = turn.get("thread_id") if isinstance(turn, dict) else None
    return thread if isinstance(thread, str) and is_safe_name(thread) else None


def _decode(name: str, arguments: dict[str, Any]) -> Tool:
    """Build a tool from a model's arguments, which may have strings for numbers, and null for what is left out."""
    if name not in TOOLS:
        raise NotFound(f"there is no tool called {one_line(name, 80)}.{did_you_mean(name, TOOLS)}")
    given = {key: value for key, value in arguments.items() if value is not None}
    try:
        return msgspec.convert(given, TOOLS[name], strict=False)
    except msgspec.ValidationError as error:
        known = ", ".join(schema_of(TOOLS[name])["properties"]) or "no arguments"
        raise BadUsage(f"{one_line(str(error))}. {name} takes {known}.") from None


async def _list_tools(context: Context, page: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[_describe(name, tool) for name, tool in TOOLS.items()])


def _describe(name: str, tool: type[Tool]) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.effect.read_only,
        destructive_hint=tool.effect.destructive,
        idempotent_hint=tool.effect.idempotent,
        open_world_hint=tool.effect.open_world,
    )
    return types.Tool(name=name, description=description_of(tool), input_schema=schema_of(tool), annotations=hints)


async def _list_prompts(context: Context, page: object) -> types.ListPromptsResult:
    return types.ListPromptsResult(prompts=[SHIELD])


async def _get_prompt(context: Context, asked: types.GetPromptRequestParams) -> types.GetPromptResult:
    if asked.name != SHIELD.name:
        raise MCPError(types.INVALID_PARAMS, f"the only prompt is {SHIELD.name}.")
    message = types.PromptMessage(role="user", content=types.TextContent(text=plugin.rules().decode()))
    return types.GetPromptResult(description=SHIELD.description, messages=[message])
