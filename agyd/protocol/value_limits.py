"""This module makes a value from an agent fit what SQLite and MessagePack can hold."""

from typing import Any

_LARGEST = 2**63 - 1


def fitted(value: Any) -> Any:
    """Return the value with integers clamped to 64 bits, and `?` for half a surrogate pair, at any depth."""
    match value:
        case int() if abs(value) > _LARGEST:
            return _LARGEST if value > 0 else -_LARGEST
        case str():
            return value.encode(errors="replace").decode()
        case list() | tuple():
            return [fitted(each) for each in value]
        case dict():
            return {fitted(key): fitted(each) for key, each in value.items()}
    return value
