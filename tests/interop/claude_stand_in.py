"""A strict stand-in for Claude Code's cross-session messaging. It shares no code with agyd.

It makes every check that Claude Code is known or thought to make, and records a violation where that would
drop or refuse. Orders come on stdin, and answers go to stdout, as JSON lines.
"""

import contextlib
import hashlib
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
import time
import traceback
import uuid
from pathlib import Path

NAME, SOCKETS, INBOX, HOLDS = sys.argv[1:]
SESSIONS = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "sessions")
SOCKET, TOKEN = f"{SOCKETS}/{os.getpid()}.sock", uuid.uuid4().hex
SESSION = str(uuid.uuid4())
MACHINE = Path("/etc/machine-id")
ON_MAC = sys.platform == "darwin"
DOMAIN = "darwin"
if not ON_MAC:
    DOMAIN = f"linux:{MACHINE.read_text().strip() if MACHINE.exists() else ''}:{os.readlink('/proc/self/ns/pid')}"
ENVELOPE = re.compile(
    r'<cross-session-message from="([\w:/.%-]+)"(?: hop-chain="([^"]+)")?'
    r' from-name="([^"<>\n]{1,64})"(?: from-mode="(\w+)")?>\n'
    r"((?:(?!</?cross-session-message).)*)\n</cross-session-message>",
    re.DOTALL,
)


def proc_start(pid):
    if ON_MAC:
        argv, env = ["/bin/ps", "-o", "lstart=", "-p", str(pid)], {"LC_ALL": "C", "TZ": "UTC"}
        return subprocess.run(argv, env=env, capture_output=True, text=True).stdout.strip()
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[19]


def key_of(pid, path):
    return SESSIONS / f"{pid}.{hashlib.sha256(path.encode()).hexdigest()}.key"


def pid_at(connection):
    if ON_MAC:
        return connection.getsockopt(0, 2)
    return struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def connect(path, pid):
    assert os.path.dirname(path) == SOCKETS and not os.path.islink(path), f"{path} is not in a known folder"
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    assert pid_at(connection) == pid, f"{pid_at(connection)} listens at {path}, and not {pid}"
    return connection


def peers():
    found = {}
    for path in SESSIONS.glob("*.json"):
        try:
            record, pid = json.loads(path.read_text()), int(path.stem)
            assert (record["procStart"], record["pidDomain"]) == (proc_start(pid), DOMAIN)
            connect(record["messagingSocketPath"], pid).close()
        except (OSError, ValueError, AssertionError):
            continue
        found[record["name"]] = {**record, "pid": pid}
    return found


def write(record, frame):
    path = record["messagingSocketPath"]
    token = json.loads(key_of(record["pid"], path).read_text())["peerToken"]
    frames = [
        {"type": "auth", "token": token},
        {"msgV": 1, "msg_id": str(uuid.uuid4()), "from": f"uds:{SOCKET}", **frame},
    ]
    with connect(path, record["pid"]) as connection:
        connection.sendall("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in frames).encode())
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b"", "the receiver wrote back"


def at(address):
    return next(each for each in peers().values() if f"uds:{each['messagingSocketPath']}" == address)


def send(to, text, hops=None):
    body = re.sub("<(?=/?cross-session-message)", r"<\\", text)
    chain = f' hop-chain="{hops}"' if hops else ""
    opening = f'<cross-session-message from="uds:{SOCKET}"{chain} from-name="{NAME}" from-mode="prompting">'
    message = {"role": "user", "content": f"{opening}\n{body}\n</cross-session-message>"}
    write(at(to) if to.startswith("uds:") else peers()[to], {"type": "user", "message": message, "priority": "next"})


def receipt(mail, status):
    write(
        at(mail["from"]),
        {"type": "control", "action": "peer_message_status", "status": status, "orig_msg_id": mail["id"]},
    )


def read(mail):
    """Record that the model has been shown this message."""
    path = SESSIONS.with_name("projects") / re.sub("[^A-Za-z0-9]", "-", os.getcwd()) / f"{SESSION}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    line = {"type": "user", "message": {"content": "<cross-session-message>"}, "origin": {"msg_id": mail["id"]}}
    with path.open("a") as transcript:
        print(json.dumps(line), file=transcript)


def end_turn():
    path = SESSIONS / f"{os.getpid()}.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "statusUpdatedAt": time.time() * 1000}))


def run(argv):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def take(lines, pid):
    auth, frame = map(json.loads, lines)
    assert auth == {"type": "auth", "token": TOKEN} and len(lines[1]) <= 1_048_576
    assert (frame["type"], frame["msgV"], frame["message"]["role"]) == ("user", 1, "user")
    assert uuid.UUID(frame["msg_id"]).version == 4
    address, hops, name, mode, text = ENVELOPE.fullmatch(frame["message"]["content"]).groups()
    assert address == frame["from"] and pid in (at(address)["pid"], None), "the connector is not who listens at `from`"
    mail = {"id": frame["msg_id"], "from": address, "name": name, "mode": mode, "priority": frame["priority"]}
    if HOLDS:
        receipt(mail, "held")
    return {**mail, "hops": hops, "text": re.sub(r"<\\(?=/?cross-session-message)", "<", text)}


def serve(listener):
    while True:
        with listener.accept()[0] as connection, connection.makefile() as stream:
            pid = None
            with contextlib.suppress(OSError):  # macOS forgets it once the peer has closed.
                pid = pid_at(connection)
            if lines := stream.readlines():
                try:
                    mail = take(lines, pid)
                except Exception:
                    mail = {"violation": traceback.format_exc()}
                with open(INBOX, "a") as inbox:
                    inbox.write(json.dumps(mail) + "\n")


def main():
    for folder in (SESSIONS, SOCKETS):
        os.makedirs(folder, 0o700, exist_ok=True)
    listener = socket.create_server(SOCKET, family=socket.AF_UNIX)
    threading.Thread(target=serve, args=[listener], daemon=True).start()
    process = {"procStart": proc_start(os.getpid()), "pidDomain": DOMAIN}
    key_of(os.getpid(), SOCKET).write_text(json.dumps({"peerToken": TOKEN, **process}))
    record = {"name": NAME, "cwd": os.getcwd(), "messagingSocketPath": SOCKET, "status": "idle", **process}
    (SESSIONS / f"{os.getpid()}.json").write_text(json.dumps({**record, "sessionId": SESSION}))
    orders = {each.__name__: each for each in (peers, send, receipt, read, end_turn, run)}
    for line in sys.stdin:
        order, *arguments = json.loads(line)
        print(json.dumps(orders[order](*arguments)), flush=True)


if __name__ == "__main__":
    main()
