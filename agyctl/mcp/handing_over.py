"""Mail counts as read only once the result that holds it has been written to the agent."""

import contextlib
import json
import sys
from collections.abc import AsyncIterator
from typing import Self

import anyio
import anyio.abc

from agyd.protocol.errors import AgydError

_PATIENCE = 10


class MailPage(str):
    """Holds a result that has mail in it, and the call to the daemon that waits to hear whether it was written."""

    def __new__(cls, text: str, replies: AsyncIterator[object], call: contextlib.AsyncExitStack) -> Self:
        return super().__new__(cls, text)

    def __init__(self, text: str, replies: AsyncIterator[object], call: contextlib.AsyncExitStack) -> None:
        self.replies = replies
        self.call = call

    async def settle(self, *, is_written: bool) -> None:
        """End the call, and confirm the mail if it was written.

        If the daemon dies just then, whatever its successor offers is left unread.
        """
        with anyio.move_on_after(_PATIENCE, shield=True), contextlib.suppress(AgydError):
            async with self.call:
                if is_written:
                    await anext(self.replies, None)


class Output(anyio.AsyncFile[str]):
    """Wraps the server's stdout, and confirms mail once the message that holds it is written.

    The SDK writes one whole message at a time.
    """

    def __init__(self, tasks: anyio.abc.TaskGroup) -> None:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        super().__init__(sys.stdout)
        self._tasks = tasks
        self._pages: dict[object, MailPage] = {}
        self._confirming = anyio.Lock()

    def expect(self, request: object, page: MailPage) -> None:
        """Remember that the result of this request holds mail."""

        async def give_up() -> None:  # A request that is cancelled at the last moment gets no result.
            try:
                await anyio.sleep(_PATIENCE)
            finally:
                if self._pages.get(request) is page:
                    await self._pages.pop(request).settle(is_written=False)

        self._pages[request] = page
        self._tasks.start_soon(give_up)

    async def caught_up(self) -> None:
        """Wait until the daemon has heard of the last page, since an agent can ask for the next one sooner."""
        async with self._confirming:
            pass

    async def write(self, line: str) -> int:
        message = json.loads(line) if self._pages else {}
        if "method" in message or (page := self._pages.pop(message.get("id"), None)) is None:
            return await super().write(line)
        async with self._confirming:
            is_written = False
            try:
                count = await super().write(line)
                await self.flush()
                is_written = "result" in message
            finally:
                await page.settle(is_written=is_written)
        return count
