"""Decoding a line of JSON as JavaScript writes it."""

import json
import re
from typing import TypeVar

import msgspec

T = TypeVar("T")

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def decode(decoder: msgspec.json.Decoder[T], line: bytes) -> T:
    """Long output may be cut in the middle of a character, on a line that must not be missed. Raises ValueError."""
    try:
        return decoder.decode(line)
    except ValueError:
        mended = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
        return decoder.decode(_HALF_CHARACTER.sub("\ufffd", mended))
