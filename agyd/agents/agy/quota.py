"""agy's `/usage` report, which costs no quota and starts no conversation."""

import msgspec

from agyd.protocol.workers import QuotaBucket

USAGE_ARGUMENTS = ("-p", "/usage", "--output-format", "json")


class _Bucket(msgspec.Struct):
    window: str = ""
    remaining_fraction: float = 0
    reset_time: str = ""


class _Group(msgspec.Struct):
    name: str = ""
    buckets: list[_Bucket] = []


def decode_usage(output: str) -> list[QuotaBucket] | None:
    try:
        groups = msgspec.convert(msgspec.json.decode(output)["command"]["data"]["groups"], list[_Group])
    except (msgspec.DecodeError, KeyError, TypeError):
        return None
    return [
        QuotaBucket(group.name, bucket.window, bucket.remaining_fraction, bucket.reset_time)
        for group in groups
        for bucket in group.buckets
    ]


def quota_group(model: str | None) -> str:
    """Models in one group share a limit. agy's default model is a Gemini."""
    return "Gemini" if model is None or model.lower().startswith("gemini") else "Claude and GPT"
