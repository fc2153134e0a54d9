"""This module decodes one line of a transcript, as agy wrote it."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

FULL_NAME = "transcript_full.jsonl"
SHORT_NAME = "transcript.jsonl"

PROMPT = "USER_INPUT"
RESPONSE = "PLANNER_RESPONSE"
MESSAGE = "SYSTEM_MESSAGE"
FROM_HOOK = "SYSTEM_SDK"


class RawCall(msgspec.Struct, gc=False):
    name: str = "unknown"
    args: dict[str, Any] | None = None


class Stub(msgspec.Struct, gc=False):
    """Holds as much of a record as fixes its place. Any release may add to the values of `type` and `source`."""

    step_index: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    type: str
    source: str | None = None


class Record(Stub, gc=False):
    status: str | None = None
    created_at: str | None = None
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[RawCall] | None = None
    error: Any = None
    exit_code: int | None = None
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    truncated_fields: list[str] | None = None


_decode = msgspec.json.Decoder(Record, strict=False).decode
_decode_stub = msgspec.json.Decoder(Stub, strict=False).decode
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
_UNDECODABLE = (ValueError, RecursionError)


def decode(line: bytes) -> Record | None:
    """Return the record on this line, or None if there is no whole one."""
    try:
        return _decode(line)
    except _UNDECODABLE:
        pass
    try:
        return _decode(line.decode("utf-8-sig", errors="replace"))
    except _UNDECODABLE:
        return None


def decode_if_it_mentions(words: Sequence[bytes], line: bytes) -> Stub | None:
    """Return a whole record if it may hold one of these lower-case ASCII words, and otherwise a far cheaper stub."""
    lowered = line.lower()
    for word in words:
        if word in lowered:
            return decode(line)
    try:
        return decode(line) if _ESCAPED_LETTER.search(line) else _decode_stub(line)
    except _UNDECODABLE:
        return decode(line)


def arguments(call: RawCall, file_name: str) -> dict[str, Any]:
    """Return a call's real arguments. In the short file each one is JSON text inside a string."""
    args = call.args or {}
    if file_name == FULL_NAME or not all(isinstance(value, str) for value in args.values()):
        return args
    decoded = {key: _from_json(value) for key, value in args.items()}
    return decoded if file_name == SHORT_NAME or _was_encoded(args, decoded) else args


def _from_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except _UNDECODABLE:
        return text  # agy cut it short, and what is left is no longer JSON.


def _was_encoded(args: dict[str, str], decoded: dict[str, Any]) -> bool:
    """Return whether the arguments are JSON inside strings. Real arguments are never all JSON with quotes."""
    all_json = all(decoded[key] is not text or text.endswith(" bytes>") for key, text in args.items())
    return all_json and any(text.startswith('"') for text in args.values())
