"""Reads and writes agent-peer's frames, and the text with which it pushes a thread's post. It does no I/O."""

import re
import time
from typing import NamedTuple

from agyd.bridge.registry import Record
from agyd.protocol.mesh import Message

_PUSH = re.compile(r"(?:\[from [^\n]*\]\n)?\[thread: (\S{1,64}) #([0-9]{1,15}) from ")


class Push(NamedTuple):
    thread: str
    seq: int  # In the thread's file.


def push_in(text: str) -> Push | None:
    return Push(found[1], int(found[2])) if (found := _PUSH.match(text)) else None


def push_text(post: Message, seq: int, poster: str) -> str:
    return (
        f"[thread: {post.thread} #{seq} from {poster} · {_clock(post.at)}]: {post.text}\n"
        f'(Reply in this thread: agent-peer send --thread {post.thread} "...")'
    )


def frame(message: Message, sender: str, to: Record) -> dict[str, object]:
    text = message.text
    if to.agent_type == "AGY" and not message.thread:  # Its listener gives agy the text, and not who sent it.
        facts = filter(None, [sender, message.sender_cwd, f"sent {_clock(message.at)}"])
        text = f"[from {' · '.join(facts)}]\n{text}"
    return {
        "type": "user",
        "priority": message.priority,
        "from": sender,
        "message": {"content": text},
        "to": to.name,
        "to_pid": to.pid,
        "from_cwd": message.sender_cwd,
    }


def _clock(at: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(at))
