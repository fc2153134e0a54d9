"""This hook records each event, denies one command and rewrites another. It is run as `probe EVENT FOLDER`."""

import sys
from pathlib import Path

from agyd.agents.agy import hooks

DENIED, ASKED, REWRITTEN = "denied", "asked", "rewritten"


def answer(event: str, raw: bytes, notes: Path) -> bytes:
    if (payload := hooks.decode_payload(raw)) is None:
        return b""
    (notes / event).write_bytes(raw)
    if event != "PreToolUse" or payload.tool_call is None:
        return b""
    command = str((payload.tool_call.args or {}).get("CommandLine"))
    if f"touch {DENIED}" in command:
        (notes / DENIED).touch()
        return hooks.deny("This refusal is part of the test. Go on with the next command.")
    if f"touch {ASKED}" in command:
        (notes / ASKED).touch()
        return hooks.overwrite({"CommandLine": f"touch {REWRITTEN}"})
    return b""


if __name__ == "__main__":
    sys.stdout.buffer.write(answer(sys.argv[1], sys.stdin.buffer.read(), Path(sys.argv[2])))
