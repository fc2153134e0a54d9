"""This module cuts long results into pages."""

import secrets

from agyd.protocol.errors import NotFound
from agyd.text import clip, plural

_FOOTER_BYTES = 120
_KEPT = 32


class Pages:
    """Keeps the latest long results, and gives out a page at a time.

    A result is kept whole because asking again could give another: a transcript grows, and a prompt would run twice.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._results: dict[str, str] = {}  # The least recently read first.

    def first(self, text: str) -> str:
        return self._page(secrets.token_hex(4), text, 0)

    def next(self, cursor: str) -> str:
        key, _, offset = cursor.partition("-")
        if not (key in self._results and offset.isdecimal() and int(offset[:12]) < len(self._results[key])):
            raise NotFound(
                f"no result has that cursor; only the last {_KEPT} long ones are kept. Ask for the result again "
                "(for a worker's answer, with read_turn)."
            )
        return self._page(key, self._results[key], int(offset))

    def _page(self, key: str, text: str, start: int) -> str:
        page = clip(text[start : start + self.size], self.size)
        if start + len(page) == len(text):
            return page
        self._results.pop(key, None)
        self._results[key] = text
        if len(self._results) > _KEPT:
            del self._results[next(iter(self._results))]
        page = clip(page, self.size - _FOOTER_BYTES)
        page = page[: page.rfind("\n", len(page) // 2) + 1] or page
        end = start + len(page)
        return f'{page}\n(Cut, with {plural(len(text) - end, "character")} left: next_page(cursor="{key}-{end}"))'
