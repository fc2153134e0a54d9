"""Reads JSON as other programs leave it: torn, followed by junk, or not what was expected."""

import json
from typing import TypeVar

import msgspec

T = TypeVar("T")


def parse(data: bytes | bytearray, kind: type[T]) -> T | None:
    """Return the leading value, or None if there is none of this kind."""
    try:
        value, _ = json.JSONDecoder().raw_decode(data.decode("utf-8-sig", "replace").lstrip())
        if b"\\ud" in data or b"\\uD" in data:  # Half a surrogate pair is valid JSON, and cannot be stored.
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        return msgspec.convert(value, kind)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None


def line(value: object) -> bytes:
    """Encode one line of JSON in ASCII, because agent-peer drops a character that spans two of its reads."""
    return json.dumps(value).encode() + b"\n"
