"""The three makers' model APIs, as far as their programs use them."""

import json
import re
import time
import uuid

from tests.agents.rig.script import OUTPUT_TOKENS

QUOTA_RESETS_IN = 7200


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
    added = re.compile(r"<system-reminder>.*?</system-reminder>|\[Request interrupted by user[^\]]*\]", re.DOTALL)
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

    def events(self, reply, body):
        usage = {"input_tokens": reply.tokens, "output_tokens": 1}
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
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": "tool_use" if reply.call else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}

    def refusal(self, kind):
        status, name, message = {
            "quota": (429, "rate_limit_error", "Scripted usage limit reached"),
            "rate-limit": (429, "rate_limit_error", "Scripted rate limit"),
            "auth": (401, "authentication_error", "Scripted bad key"),
            "overloaded": (529, "overloaded_error", "Overloaded"),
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

    def shell(self, command):
        return "exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000}

    def write(self, path, text):
        return self.shell(f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+{text}*** End Patch\nEND")

    def events(self, reply, body):
        response = {"id": new_id("resp")}
        yield {"type": "response.created", "response": response}
        if reply.text:
            item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": []}
            yield {"type": "response.output_item.added", "item": item}
            yield from ({"type": "response.output_text.delta", "delta": piece} for piece in halves(reply.text))
            content = [{"type": "output_text", "text": reply.text}]
            yield {"type": "response.output_item.done", "item": {**item, "content": content}}
        if reply.call:
            namespace, _, name = reply.call[0].rpartition("/")
            item = {"type": "function_call", "call_id": new_id("call"), "name": name}
            item |= {"arguments": json.dumps(reply.call[1])} | ({"namespace": namespace} if namespace else {})
            yield {"type": "response.output_item.done", "item": item}
        total = reply.tokens + OUTPUT_TOKENS
        usage = {"input_tokens": reply.tokens, "output_tokens": OUTPUT_TOKENS, "total_tokens": total}
        yield {"type": "response.completed", "response": {**response, "usage": usage}}

    def refusal(self, kind):
        status, name, message = {
            "quota": (429, "usage_limit_reached", "Scripted usage limit reached"),
            "rate-limit": (429, "rate_limit_exceeded", "Scripted rate limit"),
            "auth": (401, "invalid_api_key", "Scripted bad key"),
            "overloaded": (503, "server_is_overloaded", "Overloaded"),
        }[kind]
        error = {"type": name, "code": name, "message": message}
        headers = {}
        if kind == "quota":
            error |= {"plan_type": "plus", "resets_at": int(time.time()) + QUOTA_RESETS_IN}
            headers = {
                "x-codex-primary-used-percent": "100",
                "x-codex-primary-window-minutes": "300",
                "x-codex-primary-reset-at": str(error["resets_at"]),
            }
        return status, {"error": error}, headers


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

    def events(self, reply, body):
        parts = [{"text": piece} for piece in halves(reply.text)]
        if reply.call:
            parts.append({"functionCall": {"name": reply.call[0], "args": reply.call[1]}})
        *early, last = ({"content": {"role": "model", "parts": [part]}} for part in parts or [{"text": ""}])
        yield from ({"candidates": [candidate]} for candidate in early)
        total = reply.tokens + OUTPUT_TOKENS
        usage = {"promptTokenCount": reply.tokens, "candidatesTokenCount": OUTPUT_TOKENS, "totalTokenCount": total}
        yield {"candidates": [{**last, "finishReason": "STOP"}], "usageMetadata": usage}

    def refusal(self, kind):
        status, name, message = {
            "quota": (429, "RESOURCE_EXHAUSTED", "Scripted usage limit reached. Your quota will reset after 2h0m0s."),
            "rate-limit": (429, "RESOURCE_EXHAUSTED", "Scripted rate limit"),
            "auth": (401, "UNAUTHENTICATED", "Scripted bad key"),
            "overloaded": (503, "UNAVAILABLE", "Overloaded"),
        }[kind]
        wait = {"quota": QUOTA_RESETS_IN, "rate-limit": 1}.get(kind)
        details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{wait}s"}] if wait else []
        return status, {"error": {"code": status, "status": name, "message": message, "details": details}}, {}


APIS = {"/v1/messages": Messages(), "/v1/responses": Responses(), ":streamGenerateContent": GenerateContent()}
