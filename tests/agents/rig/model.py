"""One scripted model on loopback, behind all the APIs."""

import contextlib
import http.server
import json
import os
import threading

from agyd.testing.stand_in import without_rule
from tests.agents.rig.apis import APIS, halves
from tests.agents.rig.script import Reply, Request, decide


class ScriptedModel:
    def __init__(self):
        self.requests = []
        self.rules = {}  # By a regular expression, the script for a prompt that has none.
        self.failing = {}  # By agent, the kind of failure that answers all it asks.
        self.gates_reached = set()
        self._habits_shown = set()  # The prompts whose answer has broken or been cut off already.
        self._closing = threading.Event()
        answer = self._answer

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                with contextlib.suppress(ConnectionError):  # The turn was interrupted.
                    raw = self.rfile.read(size := int(self.headers.get("content-length", 0)))
                    status, headers, text = answer(self.path.partition("?")[0], raw if len(raw) == size else b"")
                    self.send_response(status)
                    for name, value in {"content-type": "application/json", **headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(text.encode())

            do_GET = do_HEAD = do_POST

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, raw):
        if path.endswith(":generateContent"):  # Gemini CLI's side requests, such as a summary when it compacts.
            candidate = {"content": {"role": "model", "parts": [{"text": "Summary."}]}, "finishReason": "STOP"}
            return 200, {}, json.dumps({"candidates": [candidate]})
        api = next((api for end, api in APIS.items() if path.endswith(end)), None)
        if not api or not raw:
            return 404, {}, ""
        body = json.loads(raw)
        if api.agent == "opencode" and not body.get("tools"):  # It asks for a title.
            return 200, *_streamed(api.events(Reply("A title"), body))
        self.requests.append(request := _read(api, body))
        try:
            reply = decide(request, api, self.rules)
            for gate in reply.gates:
                self._wait_at(gate)
            if failure := self.failing.get(api.agent) or reply.failure:
                status, error, headers = api.refusal(failure)
                return status, headers, json.dumps(error)
        except (KeyError, ValueError) as mistake:  # A dropped connection would only be retried.
            reply = Reply(f"Bad script: {mistake!r}")
        if reply.habit:
            occasion = (api.agent, request.prompts[-1])
            reply.habit = "" if occasion in self._habits_shown else reply.habit
            self._habits_shown.add(occasion)
        if reply.habit:
            reply.text = halves(reply.text)[0]
        if api.agent == "claude" and not body.get("stream"):  # It asks so after a stream has broken.
            return 200, {}, json.dumps(api.whole(reply, body))
        headers, text = _streamed(api.events(reply, body))
        return 200, headers | (api.window(reply.window) if reply.window is not None else {}), text

    def _wait_at(self, gate):
        self.gates_reached.add(gate)
        while not (os.path.exists(gate) or self._closing.wait(0.01)):
            pass


def _streamed(events):
    frames = (
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n" for event in events
    )
    return {"content-type": "text/event-stream"}, "".join(frames)


def _read(api, body):
    request = Request(api.agent, body, [], [])
    for kind, text in api.history(body):
        if kind == "result":
            request.results.append(text)
        elif prompt := api.added.sub("", text).strip():
            request.prompts.append(without_rule(prompt))
            request.results.clear()
    return request
