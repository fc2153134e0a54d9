"""Reads and writes Claude Code's addresses, envelopes, message ids and receipts. It does no I/O."""

import json
import re
import urllib.parse
import uuid
import zlib
from typing import NamedTuple

from agyd.mesh.doors import HELD, REFUSED
from agyd.protocol.mesh import Message

_TAG = "cross-session-message"
_ENVELOPE = re.compile(rf'<{_TAG}((?: [a-z-]+="[^"<>\n]*")*)>\n(.*)\n</{_TAG}>', re.DOTALL)
_TAG_IN_TEXT = re.compile(rf"<(?=\s*/?\s*{_TAG}(?![\w-]))", re.IGNORECASE)
_ESCAPED_TAG = re.compile(rf"<\\(?=\s*/?\s*{_TAG}(?![\w-]))", re.IGNORECASE)
_MAX_CHARACTERS = 1_040_000  # Of a serialised body, which leaves room for the rest of the frame.
_SETTING = 'To let such messages in, set "crossSessionInbound": "accept" in that Claude Code\'s settings.'
_FATES = {
    "held": f"{HELD}Claude Code waits for its user to approve it. {_SETTING}",
    "denied": f"{REFUSED}Claude Code's user denied it. {_SETTING}",
    "expired": f"{REFUSED}it expired in Claude Code without approval. {_SETTING}",
    "dropped": f"{REFUSED}Claude Code dropped it, as it does with repeats and loops.",
    "delivered": "Claude Code, once its user had approved it",
}


class Unwrapped(NamedTuple):
    text: str
    name: str | None
    hop_chain: str | None = None  # Its guard against loops, which an answer carries on unchanged.


def unwrap(content: str) -> Unwrapped:
    if (found := _ENVELOPE.fullmatch(content)) is None:
        return Unwrapped(content, None)
    attributes = dict(re.findall(r' ([a-z-]+)="([^"]*)"', found[1]))
    text = _ESCAPED_TAG.sub("<", found[2])
    return Unwrapped(text, attributes.get("from-name"), attributes.get("hop-chain"))


def socket_in(address: str) -> str | None:
    return urllib.parse.unquote(address.removeprefix("uds:")) if address.startswith("uds:") else None


def frame(message: Message, sender: str, socket: str, hop_chain: str | None) -> dict[str, object]:
    """Return the frame that gives a message to Claude Code.

    It claims no `from-mode`: agyd cannot know whether the sender asks before it acts.
    """
    address, body = f"uds:{urllib.parse.quote(socket, safe=':/')}", _TAG_IN_TEXT.sub(r"<\\", message.text)
    hops = f' hop-chain="{hop_chain}"' if hop_chain else ""
    if len(json.dumps(hops + body)) > _MAX_CHARACTERS:
        kept = _MAX_CHARACTERS // 13  # A character takes up to 12 when it is escaped.
        body = f"{body[:kept]}\n(Cut to fit. All of it: agyctl inbox --id {message.id})"
    return {
        "msgV": 1,
        "msg_id": wire_id(message),
        "type": "user",
        "message": {
            "role": "user",
            "content": f'<{_TAG} from="{address}"{hops} from-name="{sender[:64]}">\n{body}\n</{_TAG}>',
        },
        "priority": message.priority,
        "from": address,
    }


def wire_id(message: Message) -> str:
    """Return a UUID that is the same on a retry, and that leads a receipt back to its message."""
    mark = zlib.crc32(f"{message.at} {message.sender}".encode())
    return str(uuid.UUID(int=mark << 96 | message.id, version=4))


def message_id(wire_id: str) -> int | None:
    try:
        return uuid.UUID(wire_id).node
    except ValueError:
        return None


def lacked_room(status: str, drop_reason: str | None) -> bool:
    return status == "dropped" and drop_reason in ("rate-limited", "queue-full")


def ended_first(status: str, drop_reason: str | None) -> bool:
    """Return whether a receipt means that the session quit.

    A session that quits gives no reason for what its model had yet to read.
    """
    return status == "dropped" and drop_reason is None


def tried_again(text: str, drops: int) -> str:
    """Return the text to send after this many drops.

    The same words would be dropped as a repeat, although they were never read.
    """
    return f"{text}\n(Try {drops + 1}: this session had no room for it earlier.)" if drops else text


def repeated(text: str, id: int) -> str:
    """Return the text to send when its sender has just said the same, which Claude Code would drop."""
    return f"{text}\n(This is message {id}. Its sender has said the same before.)"


def fate(status: str, detail: str | None) -> str | None:
    """Return what a receipt means, as the door of its message."""
    return f"{REFUSED}Claude Code refuses all peers. {_SETTING}" if detail == "refused" else _FATES.get(status)


def notice(message: Message, recipient: str, fate: str) -> str:
    """Return the words that tell a sender what has become of its message."""
    return f"Message {message.id} to {recipient} is {fate.replace(HELD, 'waiting: ')}"
