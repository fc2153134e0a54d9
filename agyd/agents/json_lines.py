"""This module decodes a line of JSON as JavaScript writes it."""

import json
import re
from typing import TypeVar

import msgspec

T = TypeVar("T")

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def decode(decoder: msgspec.json.Decoder[T], line: bytes) -> T:
    """Decode the line, repairing any character that was cut in half when long output was shortened.

    Raises ValueError.
    """
    try:
        return decoder.decode(line)
    except ValueError:
        mended = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
        return decoder.decode(_HALF_CHARACTER.sub("\ufffd", mended))
