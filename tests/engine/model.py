"""A scripted model behind an OpenAI-style endpoint on loopback. It meters what the engine sends."""

import http.server
import json
import re
import socket
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, takewhile

BYTES_PER_TOKEN = 4
REFUSED_POLL = "# a poll that the hook refused"


@dataclass(frozen=True)
class Call:
    name: str
    args: dict


@dataclass(frozen=True)
class Request:
    messages: list[dict]
    size: int
    bridge_port: int  # The front puts it in the URL, so that `poll` can reach its hooks.

    @property
    def text(self) -> str:
        return "\n".join(map(text_of, self.messages))

    @property
    def tool_results(self) -> list[str]:
        return [text_of(message) for message in self.messages if message["role"] == "tool"]

    @property
    def task_id(self) -> str:
        """The background task that was started last."""
        return re.findall(r"task id: (\S+)", self.text)[-1]


def text_of(message: dict) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def call(name: str, /, **args) -> Call:
    return Call(name, {**args, "toolSummary": "Scripted step", "toolAction": "Running step"})


def run(command: str, wait_ms: int = 5000, **args) -> Call:
    return call("run_command", CommandLine=command, Cwd="", WaitMsBeforeAsync=wait_ms, **args)


def after(seconds: float, step):
    """A step that the model takes this long to think of."""

    def late(_request):
        time.sleep(seconds)
        return step

    return late


def poll(request: Request) -> Call:
    """A step that checks the latest task's status, if the front's PreToolUse hooks allow it.

    The SDK hides manage_task from hooks, so the model asks them before it makes the call. In place of a
    refused poll it makes a call that the front denies with the hook's reason, which costs the same request.
    """
    return _if_allowed(request, call("manage_task", Action="status", TaskId=request.task_id))


def timer(seconds: int):
    """A step that sets a timer on the latest task. Like a `poll`, it is put to the hooks first."""

    def set_it(request):
        wanted = call("schedule", Prompt="Look at it", DurationSeconds=seconds, TimerCondition=request.task_id)
        return _if_allowed(request, wanted)

    return set_it


def _if_allowed(request: Request, wanted: Call) -> Call:
    with socket.create_connection(("127.0.0.1", request.bridge_port)) as bridge:
        bridge.sendall(json.dumps({"name": wanted.name, "args": wanted.args}).encode() + b"\n")
        with bridge.makefile() as answers:
            allowed_args = json.loads(answers.readline())
    return Call(wanted.name, allowed_args) if allowed_args else run(REFUSED_POLL)


class ScriptedModel:
    """Plays one step of `script` for each request, then says "done".

    A step is text, which ends the invocation; a Call; or a function from the Request to a step.
    """

    def __init__(self, script=()):
        self.script = list(script)
        self.requests: list[Request] = []
        answer = self._answer

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                request = Request(json.loads(body)["messages"], len(body), int(self.path.split("/")[1]))
                with suppress(ConnectionError):  # The turn was cancelled.
                    events = answer(request)
                    self.send_response(200)
                    self.send_header("content-type", "text/event-stream")
                    self.end_headers()
                    self.wfile.write("".join(f"data: {event}\n\n" for event in events).encode())

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def total_bytes(self) -> int:
        """Every request resends the whole history, so this is the context that the model had to read."""
        return sum(request.size for request in self.requests)

    @property
    def cached_bytes(self) -> int:
        """Of those, what repeats the request before: the tools' schemas, and the messages up to the first new one."""
        cached = 0
        for before, request in pairwise(self.requests):
            same = takewhile(lambda pair: pair[0] == pair[1], zip(before.messages, request.messages, strict=False))
            new = request.messages[len(list(same)) :]
            cached += request.size - len(json.dumps(new, separators=(",", ":")))
        return cached

    def _answer(self, request: Request) -> list[str]:
        self.requests.append(request)
        step = self.script.pop(0) if self.script else "done"
        while callable(step):
            step = step(request)
        if isinstance(step, str):
            delta, finish = {"content": step}, "stop"
        else:
            function = {"name": step.name, "arguments": json.dumps(step.args)}
            tool_call = {"index": 0, "id": uuid.uuid4().hex[:12], "type": "function", "function": function}
            delta, finish = {"tool_calls": [tool_call]}, "tool_calls"
        read, written = request.size // BYTES_PER_TOKEN, len(json.dumps(delta)) // BYTES_PER_TOKEN
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        chunks = [
            {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage},
        ]
        return [*map(json.dumps, chunks), "[DONE]"]
