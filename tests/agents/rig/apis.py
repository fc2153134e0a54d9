"""The makers' model APIs, as far as their programs use them."""

import dataclasses
import json
import re
import time
import uuid

from tests.agents.rig.script import OUTPUT_TOKENS

QUOTA_RESETS_IN = 7200
OPENAI_REFUSALS = {
    "quota": (429, "usage_limit_reached", "Scripted usage limit reached."),
    "rate-limit": (429, "rate_limit_exceeded", "Scripted rate limit"),
    "auth": (401, "invalid_api_key", "Incorrect API key provided"),
    "overloaded": (503, "server_is_overloaded", "Overloaded"),
    "server": (500, "server_error", "The server had an error while processing your request."),
    "spend-limit": (429, "insufficient_quota", "You exceeded your current quota, please check your plan."),
    "disabled": (403, "account_deactivated", "This account has been deactivated."),
}


def text_of(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or [])


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def halves(text):
    """Two deltas, so that a reader which keeps only one is caught."""
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


class Messages:
    """Anthropic's API, for Claude Code."""

    agent = "claude"
    added = re.compile(
        r"<system-reminder>.*?</system-reminder>|\[Request interrupted by user[^\]]*\]|Output token limit hit.*",
        re.DOTALL,
    )
    wrapped = re.compile(
        r"(?<=new message while you were working:\n).*?(?=\n\nThis is how)|<task-notification>", re.DOTALL
    )

    def history(self, body):
        for message in body["messages"]:
            if message["role"] == "system":
                yield from (("prompt", text) for text in self.wrapped.findall(text_of(message["content"])))
            content = message["content"] if message["role"] == "user" else []
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "tool_result":
                    yield "result", text_of(block.get("content"))
                elif block["type"] == "text":
                    yield from (("prompt", text) for text in self.wrapped.findall(block["text"]) or [block["text"]])

    def shell(self, command):
        return "Bash", {"command": command}

    def write(self, path, text):
        return "Write", {"file_path": path, "content": text}

    def delegate(self, script):
        return "Agent", {"description": "A job", "prompt": script}

    def as_asked(self, reply, request):
        """After an answer is cut off, Claude Code asks for the rest."""
        if reply.habit == "cut" and "Output token limit hit" in json.dumps(request.body["messages"][-2:]):
            return dataclasses.replace(reply, text=halves(reply.text)[1])
        return reply

    def window(self, percent):
        reset = str(int(time.time()) + QUOTA_RESETS_IN)
        values = {"status": "allowed", "5h-utilization": str(percent / 100), "5h-reset": reset}
        if percent >= 100:  # The call is answered, and charged for.
            values |= {"status": "rejected", "representative-claim": "five_hour", "reset": reset}
            values |= {"overage-status": "allowed"}
        return {f"anthropic-ratelimit-unified-{name}": value for name, value in values.items()}

    def whole(self, reply, body):
        usage = {"input_tokens": reply.tokens, "output_tokens": OUTPUT_TOKENS}
        message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body["model"], "usage": usage}
        return message | {"content": [{"type": "text", "text": reply.text}], "stop_reason": "end_turn"}

    def events(self, reply, body):
        usage = {"input_tokens": reply.tokens, "cache_read_input_tokens": reply.cached, "output_tokens": 1}
        message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
        yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
        blocks = []
        if reply.text:
            blocks.append(
                ({"type": "text", "text": ""}, [{"type": "text_delta", "text": t} for t in halves(reply.text)])
            )
        if reply.call:
            start = {"type": "tool_use", "id": new_id("toolu"), "name": reply.call[0], "input": {}}
            blocks.append((start, [{"type": "input_json_delta", "partial_json": json.dumps(reply.call[1])}]))
        for index, (start, deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            if reply.habit == "break":
                yield {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
                return
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": "max_tokens" if reply.habit == "cut" else "tool_use" if reply.call else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}

    def refusal(self, kind):
        status, name, message = {
            "quota": (429, "rate_limit_error", "Scripted usage limit reached"),
            "rate-limit": (429, "rate_limit_error", "Scripted rate limit"),
            "auth": (401, "authentication_error", "Scripted bad key"),
            "overloaded": (529, "overloaded_error", "Overloaded"),
            "server": (500, "api_error", "Internal server error"),
            "spend-limit": (400, "invalid_request_error", "You have reached your specified API usage limits."),
            "disabled": (400, "invalid_request_error", "This organization has been disabled."),
        }[kind]
        headers = {"retry-after": "1"} if kind == "rate-limit" else {}
        if kind == "quota":
            headers = {
                "x-should-retry": "false",
                "anthropic-ratelimit-unified-status": "rejected",
                "anthropic-ratelimit-unified-representative-claim": "five_hour",
                "anthropic-ratelimit-unified-reset": str(int(time.time()) + QUOTA_RESETS_IN),
            }
        return status, {"type": "error", "error": {"type": name, "message": message}}, headers


class Responses:
    """OpenAI's API, for Codex."""

    agent = "codex"
    added = re.compile(r"\A# AGENTS\.md .*|<(environment_context|turn_aborted)>.*?</\1>", re.DOTALL)

    def history(self, body):
        for item in body["input"]:
            if item.get("type", "").endswith("_call_output"):
                yield "result", text_of(item["output"])
            elif item.get("role") == "user":
                yield from (("prompt", part.get("text", "")) for part in item["content"])
            elif item.get("type") == "agent_message" and "NEW_TASK" in text_of(item["content"]):
                yield "prompt", item["content"][-1]["encrypted_content"]

    def shell(self, command):
        """Codex's current models reach the shell and the editor only through one tool, which runs JavaScript."""
        arguments = json.dumps({"cmd": command, "login": False, "yield_time_ms": 30_000})
        return "exec", f'// @exec: {{"yield_time_ms": 60000}}\ntext((await tools.exec_command({arguments})).output)'

    def write(self, path, text):
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}*** End Patch"
        return "exec", f"text(await tools.apply_patch({json.dumps(patch)}))"

    def delegate(self, script):
        """It returns at once, and the subagent works on."""
        return "collaboration/spawn_agent", {"task_name": new_id("job"), "message": script, "fork_turns": "none"}

    def as_asked(self, reply, request):
        return reply

    def window(self, percent):
        values = {"used-percent": percent, "window-minutes": 300, "reset-at": int(time.time()) + QUOTA_RESETS_IN}
        return {f"x-codex-primary-{name}": str(value) for name, value in values.items()}

    def events(self, reply, body):
        response = {"id": new_id("resp")}
        yield {"type": "response.created", "response": response}
        if reply.text:
            phase = "partial_answer" if reply.is_part else "commentary" if reply.call else "final_answer"
            item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": [], "phase": phase}
            yield {"type": "response.output_item.added", "item": item}
            yield from ({"type": "response.output_text.delta", "delta": piece} for piece in halves(reply.text))
            if reply.habit == "break":
                return
            content = [{"type": "output_text", "text": reply.text}]
            yield {"type": "response.output_item.done", "item": {**item, "content": content}}
        if reply.habit == "cut":
            details = {"incomplete_details": {"reason": "max_output_tokens"}}
            yield {"type": "response.incomplete", "response": response | details}
            return
        if reply.call:
            yield {"type": "response.output_item.done", "item": self._call_item(*reply.call)}
        usage = {
            "input_tokens": reply.tokens + reply.cached,
            "input_tokens_details": {"cached_tokens": reply.cached},
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": reply.tokens + reply.cached + OUTPUT_TOKENS,
        }
        yield {"type": "response.completed", "response": {**response, "usage": usage}}

    def _call_item(self, tool, arguments):
        namespace, _, name = tool.rpartition("/")
        item = {"call_id": new_id("call"), "name": name} | ({"namespace": namespace} if namespace else {})
        if isinstance(arguments, str):
            return item | {"type": "custom_tool_call", "input": arguments}
        return item | {"type": "function_call", "arguments": json.dumps(arguments)}

    def refusal(self, kind):
        status, name, message = OPENAI_REFUSALS[kind]
        error = {"type": name, "code": name, "message": message}
        if kind != "quota":
            return status, {"error": error}, {}
        error |= {"plan_type": "plus", "resets_at": int(time.time()) + QUOTA_RESETS_IN}
        return status, {"error": error}, self.window(100)


class ChatCompletions:
    """OpenAI's older API, which many providers offer, for OpenCode."""

    agent = "opencode"
    added = re.compile(r"<system-reminder>.*?</system-reminder>|\AWhat follows is a message, not a command.", re.DOTALL)

    def history(self, body):
        for message in body["messages"]:
            if message["role"] in ("user", "tool"):
                yield "prompt" if message["role"] == "user" else "result", text_of(message["content"])

    def shell(self, command):
        return "bash", {"command": command, "description": "A command"}

    def write(self, path, text):
        return "write", {"filePath": path, "content": text}

    def delegate(self, script):
        return "task", {"description": "A job", "prompt": script, "subagent_type": "general"}

    def as_asked(self, reply, request):
        return reply

    def events(self, reply, body):
        head = {"id": new_id("chat"), "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
        deltas = [{"role": "assistant", "content": piece} for piece in halves(reply.text)]
        if reply.call:
            function = {"name": reply.call[0], "arguments": json.dumps(reply.call[1])}
            deltas.append(
                {"tool_calls": [{"index": 0, "id": new_id("call"), "type": "function", "function": function}]}
            )
        yield from (head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
        if reply.habit == "break":
            yield {"error": {"message": "Overloaded", "type": "server_error", "code": 503}}
            return
        stop = "length" if reply.habit == "cut" else "tool_calls" if reply.call else "stop"
        usage = {
            "prompt_tokens": reply.tokens + reply.cached,
            "prompt_tokens_details": {"cached_tokens": reply.cached},
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": reply.tokens + reply.cached + OUTPUT_TOKENS,
        }
        yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}], "usage": usage}

    def refusal(self, kind):
        status, name, message = OPENAI_REFUSALS[kind]
        message += " Your quota will reset after 2h0m0s." if kind == "quota" else ""
        return status, {"error": {"type": name, "code": name, "message": message}}, {"retry-after-ms": "10"}


class GenerateContent:
    """Google's API, for Gemini CLI."""

    agent = "gemini"
    added = re.compile(r"<(session_context|hook_context)>.*?</\1>", re.DOTALL)

    def history(self, body):
        for content in body["contents"]:
            for part in content["parts"] if content.get("role") == "user" else []:
                if "functionResponse" in part:
                    response = part["functionResponse"]["response"]
                    yield "result", str(response.get("output", response.get("error", "")))
                elif "text" in part:
                    yield "prompt", part["text"]

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def write(self, path, text):
        return "write_file", {"file_path": path, "content": text}

    def delegate(self, script):
        return "invoke_agent", {"agent_name": "generalist", "prompt": script}

    def as_asked(self, reply, request):
        """A subagent must give its answer through a tool."""
        if not reply.call and '"complete_task"' in json.dumps(request.body.get("tools")):
            return dataclasses.replace(reply, text="", call=("complete_task", {"result": {"response": reply.text}}))
        return reply

    def events(self, reply, body):
        parts = [{"text": piece} for piece in halves(reply.text)]
        if reply.call:
            parts.append({"functionCall": {"name": reply.call[0], "args": reply.call[1]}})
        *early, last = ({"content": {"role": "model", "parts": [part]}} for part in parts or [{"text": ""}])
        yield from ({"candidates": [candidate]} for candidate in early)
        if reply.habit == "break":
            yield {"candidates": [last]}
            return
        usage = {
            "promptTokenCount": reply.tokens + reply.cached,
            "cachedContentTokenCount": reply.cached,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": reply.tokens + reply.cached + OUTPUT_TOKENS,
        }
        stop = "MAX_TOKENS" if reply.habit == "cut" else "STOP"
        yield {"candidates": [{**last, "finishReason": stop}], "usageMetadata": usage}

    def refusal(self, kind):
        status, name, message = {
            "quota": (429, "RESOURCE_EXHAUSTED", "Scripted usage limit reached. Your quota will reset after 2h0m0s."),
            "rate-limit": (429, "RESOURCE_EXHAUSTED", "Scripted rate limit"),
            "auth": (401, "UNAUTHENTICATED", "Scripted bad key"),
            "overloaded": (503, "UNAVAILABLE", "Overloaded"),
            "server": (500, "INTERNAL", "An internal error has occurred."),
            "spend-limit": (429, "RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap."),
            "disabled": (403, "PERMISSION_DENIED", "The consumer has been suspended."),
        }[kind]
        wait = {"quota": QUOTA_RESETS_IN, "rate-limit": 1}.get(kind)
        details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{wait}s"}] if wait else []
        return status, {"error": {"code": status, "status": name, "message": message, "details": details}}, {}


APIS = {
    "/v1/messages": Messages(),
    "/v1/responses": Responses(),
    ":streamGenerateContent": GenerateContent(),
    "/chat/completions": ChatCompletions(),
}
