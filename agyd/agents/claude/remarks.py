"""This module joins the text that Claude Code streams into whole remarks."""

from collections.abc import Iterator

from agyd.agents.dialogue import Fact, Text


class Remarks:
    """Decides where each of the model's remarks begins and ends.

    A remark is the text of one model call, with two exceptions. A call that stops at the output limit is continued by
    the next. A call whose stream breaks is made again, and the text of the broken one is dropped.
    """

    def __init__(self, steps: Iterator[int]) -> None:
        self._steps = steps
        self._step: int | None = None  # That of the open remark.
        self._kept = ""  # Its text from earlier calls that stopped at the output limit.
        self._call = ""
        self._pieces: list[str] = []  # Its text from the current call.
        self._stop_reason: str | None = None

    def begin_call(self, call: str) -> list[Fact]:
        """Note which model call is speaking, and settle the text of the one before."""
        if call == self._call:
            return []
        found: list[Fact] = []
        if self._stop_reason == "max_tokens":
            self._kept += "".join(self._pieces)
        elif self._stop_reason:
            found = self.end()
        elif self._pieces:
            self._step = None
            found = [self._text(self._kept)] if self._kept else []
        self._call, self._pieces, self._stop_reason = call, [], None
        return found

    def stop_call(self, reason: str | None) -> None:
        self._stop_reason = reason or self._stop_reason

    def add(self, piece: str) -> Text:
        self._pieces.append(piece)
        return self._text(piece)

    def end(self) -> list[Fact]:
        step, self._step, self._kept, self._pieces = self._step, None, "", []
        return [] if step is None else [Text(step, "")]

    def _text(self, piece: str) -> Text:
        if self._step is None:
            self._step = next(self._steps)
        return Text(self._step, piece, done=False)
