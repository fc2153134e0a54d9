"""The engine as a headless agy: prompts as stream-json on stdin, its steps as stream-json on stdout."""

import asyncio
import json
import signal
import sys
import time
from pathlib import Path

from google.antigravity import Agent, LocalOpenAIAgentConfig, types
from google.antigravity.connections.local import local_connection_config
from google.antigravity.hooks import policy

from agyd.testing import workspaces
from agyd.testing.conversation import announce_presence, choose_id
from agyd.testing.flags import Flags
from agyd.testing.hooks import Hooks
from agyd.testing.output import Output, usage, warn
from agyd.testing.program import decode
from agyd.testing.stand_in import DATA
from tests.engine.bridge import Bridge

Tool = types.BuiltinTools
TOOLS = [Tool.RUN_COMMAND, Tool.SCHEDULE, Tool.VIEW_FILE, Tool.CREATE_FILE, Tool.EDIT_FILE]
PARAMETER_NAMES = {"command_line": "CommandLine", "file_path": "Path"}
LONGEST_LINE = 2**22


def serve(flags: Flags, model_url: str) -> int:
    local_connection_config.normalize_workspace_path = str  # The SDK would resolve links, which agy does not.
    return asyncio.run(Front(flags).serve(model_url))


def plugins_servers() -> list[types.McpStdioServer]:
    """Under the SDK the engine does not look for plugins, so their servers are named to it as agy names them."""
    return [
        types.McpStdioServer(name=f"{config.parent.name}_{name}", command=server["command"], args=server["args"])
        for config in Path.home().glob(".gemini/config/plugins/*/mcp_config.json")
        for name, server in json.loads(config.read_text())["mcpServers"].items()
    ]


class Front:
    def __init__(self, flags: Flags):
        self.data = Path.home() / DATA
        self.id = choose_id(flags.get("conversation"), self.data / "conversations")
        self.workspaces = workspaces.as_given(flags)  # The engine does its own sorting.
        self.bridge = Bridge(Hooks(self.id, workspaces.in_order(flags), "gemini-scripted"), self.id)
        announce_presence(self.id)
        self.output = Output("stream-json")
        self.started = time.monotonic()
        self.response = ""
        self.announced = set()

    async def serve(self, model_url: str) -> int:
        interrupt = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, interrupt.set)
        async with await asyncio.start_server(self.bridge.judge_poll, "127.0.0.1", 0) as polls:
            port = polls.sockets[0].getsockname()[1]
            async with Agent(self.config(f"{model_url}/{port}")) as agent:
                tools = [tool.value for tool in TOOLS]
                self.output.init(self.id, cwd=str(self.workspaces[0]), tools=tools, permission_mode="always-proceed")
                return await self.converse_until(interrupt, agent.conversation)

    def config(self, base_url: str):
        return LocalOpenAIAgentConfig(
            model="scripted",
            base_url=base_url,
            workspaces=list(map(str, self.workspaces)),
            app_data_dir=str(self.data),
            save_dir=str(self.data / "conversations"),
            conversation_id=self.id,
            session_continuation_mode=types.SessionContinuationMode.CREATE_OR_RESUME,
            policies=[policy.allow_all()],
            capabilities=types.CapabilitiesConfig(enabled_tools=TOOLS),
            hooks=self.bridge.sdk_hooks(),
            mcp_servers=plugins_servers(),
        )

    async def converse_until(self, interrupt: asyncio.Event, conversation) -> int:
        talking, waiting = map(asyncio.create_task, [self.converse(conversation), interrupt.wait()])
        await asyncio.wait([talking, waiting], return_when=asyncio.FIRST_COMPLETED)
        if talking.done():
            talking.result()
            return 0
        talking.cancel()
        if conversation.is_idle:
            return 0
        await conversation.cancel()  # A task left running would hang every later turn.
        await conversation.wait_for_idle()
        warn("error: interrupted")
        self.finish(conversation, status="ERROR", error="interrupted", finished_reason="interrupted")
        return 1

    async def converse(self, conversation):
        lines = asyncio.StreamReader(LONGEST_LINE)
        protocol = asyncio.StreamReaderProtocol(lines)
        await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
        async for line in lines:
            if (prompt := decode(line)) is None:
                continue
            self.response, self.bridge.hooks.last_user_input = "", prompt
            await conversation.send(prompt)
            async for step in conversation.receive_steps():
                await self.relay(step)
            self.finish(conversation)

    def finish(self, conversation, **fields):
        used = conversation.total_usage
        self.output.result(
            response=self.response,
            duration_seconds=time.monotonic() - self.started,
            num_turns=conversation.turn_count,
            usage=usage(used.prompt_token_count or 0, used.candidates_token_count or 0),
            **fields,
        )

    async def relay(self, step: types.Step):
        state = {"ACTIVE": "ACTIVE", "DONE": "DONE"}.get(step.status.value, "ERROR")
        if step.tool_calls:
            await self.relay_tool(step, state)
        elif state == "ERROR" and self.bridge.refused:  # The SDK reports a denial as text, without its call.
            call, refusal = self.bridge.refused.pop(0)
            error = {"type": "TOOL_ERROR", "message": refusal}
            info = {"name": call["name"], "parameters": call["args"], "error": error}
            self.output.step(step.step_index, state, "tool", tool_name=call["name"], tool_info=info)
        elif state == "ERROR":
            self.output.step(step.step_index, "DONE", "error_message")
        elif step.source == types.StepSource.USER:
            self.output.step(step.step_index, state, "user_input")
        elif step.source == types.StepSource.SYSTEM:
            self.output.step(step.step_index, state, "system_message")
        elif step.target == types.StepTarget.USER and (step.content_delta or state == "DONE"):
            text = step.content_delta + ("\n" if state == "DONE" else "")
            self.response += text
            self.output.step(step.step_index, state, "agent_response", text_delta=text)

    async def relay_tool(self, step: types.Step, state: str):
        [call] = step.tool_calls
        shown = {name: call.args[key] for key, name in PARAMETER_NAMES.items() if key in call.args}
        info = {"name": call.name, "parameters": shown}
        if step.step_index not in self.announced:
            self.announced.add(step.step_index)
            self.output.step(step.step_index, "ACTIVE", "tool", tool_name=call.name, tool_info=info)
        if state == "ACTIVE":
            return
        if state == "ERROR":
            info["error"] = {"type": "TOOL_ERROR", "message": step.error}
        elif "exit_code" in call.args:
            code, printed = call.args["exit_code"], call.args["combined_output"]
            info["output"] = f"Command exited with code {code}.\n\nCommand output:\n{printed}"
        await self.bridge.after_tool(call, step.error)
        self.output.step(step.step_index, state, "tool", tool_name=call.name, tool_info=info)
