"""An ACP agent that does as its prompt and its arguments say, however badly. It logs what it hears in $HEARD."""

import json
import os
import signal
import sys
import time
from pathlib import Path

HABITS = sys.argv[1:]
CHOICES = dict(each.split("=") for each in HABITS if "=" in each)
SESSION = CHOICES.get("session", "s1")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def hear():
    line = sys.stdin.readline() or sys.exit()
    with open(os.environ.get("HEARD", os.devnull), "a") as log:
        log.write(line)
    return json.loads(line)


def update(kind, **fields):
    send(method="session/update", params={"sessionId": SESSION, "update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def write(path):
    """It uses one id for every request."""
    call = {"toolCallId": path, "kind": "edit", "title": f"Write {path}", "locations": [{"path": path}]}
    options = [{"optionId": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
    send(id=0, method="session/request_permission", params={"sessionId": SESSION, "toolCall": call, "options": options})
    if is_allowed := hear()["result"]["outcome"]["optionId"] == "allow_once":
        Path(path).write_text("written")
    update("tool_call_update", toolCallId=path, status="completed" if is_allowed else "failed")


def play(id, script):
    for word, _, rest in (line.partition(" ") for line in script.splitlines()):
        match word:
            case "say":
                say(rest)
            case "write":
                write(rest)
            case "until":
                while not os.path.exists(rest):
                    time.sleep(0.02)
            case "cost":
                update("usage_update", used=100, size=1000, cost={"amount": float(rest), "currency": "USD"})
            case "noise":
                sys.stdout.buffer.write(b'Loading\xff\n[]\n{"id": 7, "result": {}}\n{"method": "session/update"}\n')
                send(id="r", method="fs/read_text_file", params={"path": "half \ud83d"})
                say(str(hear()["error"]["code"]))
            case "hang":
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                say("Hanging.")
                time.sleep(600)
            case "die":
                sys.exit("out of memory")
            case "end":
                return send(id=id, **json.loads(rest))
    return send(id=id, result={"stopReason": "end_turn"})


while "mute" not in HABITS:
    match hear():
        case {"method": "initialize", "id": id}:
            can = {"sessionCapabilities": {"resume": {}}} if "resumes" in HABITS else {}
            send(id=id, result={"protocolVersion": 2 if "version-2" in HABITS else 1, "agentCapabilities": can})
        case {"method": "session/new", "id": id} if "signed-out" in HABITS:
            send(id=id, error={"code": -32000, "message": "Authentication required"})
        case {"method": "session/new", "id": id}:
            send(id=id, result={"sessionId": SESSION, "models": {"currentModelId": CHOICES.get("model")}})
        case {"method": "session/resume", "id": id}:
            send(id=id, result=None)
        case {"method": "session/prompt", "id": id, "params": {"prompt": [{"text": script}]}}:
            play(id, script)
time.sleep(600)
