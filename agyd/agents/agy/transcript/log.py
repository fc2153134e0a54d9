"""This module reads a transcript file of any size in little memory."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from agyd.agents.agy.transcript.outline import Outline
from agyd.agents.agy.transcript.records import Record, decode
from agyd.agents.agy.transcript.steps import Step, step_of
from agyd.protocol.errors import BadInput, Conflict

FIRST_WINDOW = 128 * 1024
HEAD_LINES = 20

_SPILLED = re.compile(r"The (?:tool's output was truncated|output was large)[^/]*file://\S*/steps/(\d+)/output")


class Log:
    """Reads the steps of one transcript file."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self.size = os.fstat(file.fileno()).st_size
        self._name = path.name
        self._file = file

    def outline(
        self,
        wanted: Callable[[Step], bool],
        last_turns: int = 0,
        enough: int | None = None,
        words: Sequence[bytes] = (),
    ) -> Outline:
        """Outline the whole log, or as little of its end as settles what the caller will look at.

        That is the last `last_turns` turns (0 for all), or their last `enough` wanted steps.
        If every wanted step must hold one of some lower-case ASCII `words`, naming them saves time.
        """

        def is_wanted(record: Record) -> bool:
            return wanted(step_of(record, self._name))

        window = FIRST_WINDOW if last_turns or enough else self.size
        while window < self.size:
            self._file.seek(self.size - window)
            self._file.readline()
            tail = Outline(self._file, self._file.tell(), is_wanted, words)
            if self._is_settled(tail, last_turns, enough):
                return tail
            window *= 8
        self._file.seek(0)
        whole = Outline(self._file, 0, is_wanted, words)
        if whole.skipped.damaged and not whole.indices:
            raise BadInput(
                f"{self.path} is not an agy transcript: that has one UTF-8 JSON record to a line, each with "
                "a step_index and ended by LF or CRLF. Name a transcript_full.jsonl as agy wrote it."
            )
        return whole

    def _is_settled(self, tail: Outline, last_turns: int, enough: int | None) -> bool:
        # Ask for more than will be shown, since a step may be written ahead of the one that it follows.
        if 0 < last_turns < tail.turns:
            start = tail.start_of_last(last_turns)
        elif enough and tail.count_wanted(0) > 2 * enough:
            start = tail.last_wanted(0, enough)[0]
        else:
            return False
        # Some logs were overwritten from the top, and so have their newest records first.
        return not tail.in_doubt and all(step.index < tail.indices[start] for step in self.head())

    def head(self) -> Iterator[Step]:
        """Return the first few steps, as they lie in the file."""
        self._file.seek(0)
        records = map(decode, list(islice(self._file, HEAD_LINES)))
        return (step_of(record, self._name) for record in records if record)

    def step(self, outline: Outline, position: int) -> Step:
        record = self._record_at(outline.offsets[position])
        if record is None or record.step_index != outline.indices[position]:
            raise Conflict(f"{self.path} was rewritten while it was being read. Try again.")
        step = step_of(record, self._name)
        # An invalid call is answered by the system's error instead of a result.
        is_answer = step.role == "tool" or step.type == "ERROR_MESSAGE"
        at = outline.response_before(position) if is_answer else None
        if at is not None and (response := self._record_at(outline.offsets[at])) and response.tool_calls:
            # Calls have no ids: call k of response n is answered by step n + 1 + k.
            k = step.index - outline.indices[at] - 1
            if k < len(response.tool_calls):
                step.role, step.tool = "tool", response.tool_calls[k].name
        return step

    def _record_at(self, offset: int) -> Record | None:
        self._file.seek(offset)
        return decode(self._file.readline())

    def spill_of(self, step: Step) -> Path | None:
        """Return the file that holds an oversized result. A link is never followed out of this conversation."""
        link = _SPILLED.match(step.text) if step.role == "tool" else None
        if link is None:
            return None
        spill = self.path.resolve().parent.parent / "steps" / link[1] / "output.txt"
        return spill if os.path.isfile(spill) and spill.resolve() == spill else None


@contextmanager
def open_log(path: Path) -> Iterator[Log]:
    try:
        with path.open("rb", buffering=64 * 1024) as file:
            yield Log(path, file)
    except OSError as error:
        raise BadInput(f"cannot read {error.filename or path}: {error.strerror}.") from error
