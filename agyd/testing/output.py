"""This module writes what agy writes to stdout and stderr."""

import json
import sys
from typing import Any, NoReturn

from agyd.testing import signals
from agyd.testing.stand_in import Json

TOOLS = ["run_command", "read_file", "write_file", "edit_file", "manage_task", "schedule", "ask_question"]


def usage(input_tokens: int = 0, output_tokens: int = 0) -> Json:
    return {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "thinking_tokens": 0,
        "cache_read_tokens": 0,
        "total_tokens": input_tokens + output_tokens,
    }


def warn(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def write(line: str) -> None:
    with signals.deferred():
        print(line, flush=True)


def write_json(value: Json) -> None:
    write(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


class Output:
    """Prints events in one of agy's formats: `text`, `json` or `stream-json`."""

    def __init__(self, style: str) -> None:
        self.style = style
        self.conversation_id = ""
        self._open_tools: set[int] = set()
        self._held: list[Json] = []

    def init(self, conversation_id: str, **fields: Any) -> None:
        self.conversation_id = conversation_id
        self._stream({"event": "init", "conversation_id": conversation_id, "init": fields})

    def step(self, index: int, state: str, kind: str, **fields: Any) -> None:
        """Print a step's update, or hold it back while an earlier tool's step is open, as a background command's is."""
        update = {"conversation_id": self.conversation_id, "step_index": index, "state": state}
        with signals.deferred():
            self._held.append({**update, "step_type": kind, **fields})
            if kind == "tool" and state == "ACTIVE":
                self._open_tools.add(index)
            else:
                self._open_tools.discard(index)
            self._release()

    def result(self, **fields: Any) -> None:
        self._open_tools.clear()
        self._release()
        blank = {"status": "SUCCESS", "response": "", "duration_seconds": 0, "num_turns": 0, "usage": usage()}
        result = {"conversation_id": self.conversation_id, **blank, **fields}
        self._stream({"event": "result", "result": result})
        if self.style == "json":
            write_json(result)
        elif self.style == "text" and result["response"]:
            write(str(result["response"]).removesuffix("\n"))

    def abort(self, error: str, exit_code: int = 1, **fields: Any) -> NoReturn:
        warn(f"error: {error}")
        self.result(status="ERROR", error=error, **fields)
        sys.exit(exit_code)

    def _release(self) -> None:
        self._held.sort(key=lambda update: update["step_index"])
        while self._held and all(self._held[0]["step_index"] <= index for index in self._open_tools):
            self._stream({"event": "step_update", "step_update": self._held.pop(0)})

    def _stream(self, event: Json) -> None:
        if self.style == "stream-json":
            write_json(event)
