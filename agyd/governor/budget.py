"""This module limits what one judgement may cost. A short command can expand to any size, and a hook is waiting."""

import time

_CPU_SECONDS = 0.25
_CHARACTERS = 1 << 18


class OverBudget(Exception):
    """The call is not worth judging, and passes."""


class Budget:
    """Limits the CPU time and the text that one judgement may use.

    It belongs to the thread that made it. Whatever loops, or expands a command's text, spends from it.
    """

    def __init__(self) -> None:
        self._deadline = time.thread_time() + _CPU_SECONDS
        self._characters_left = _CHARACTERS

    def spend(self, characters: int = 0) -> None:
        self._characters_left -= characters
        if self._characters_left < 0 or time.thread_time() > self._deadline:
            raise OverBudget
