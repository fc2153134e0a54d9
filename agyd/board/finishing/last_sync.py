"""Bringing the base in once more, so that the board ends on a commit which the base can be moved up to."""

import time

from msgspec.structs import replace

from agyd.board.context import BoardContext


async def sync_with_base(context: BoardContext) -> None:
    """Have the merge queue look at the base, and wait until it has dealt with it."""
    store = context.store
    if store.row.follows:
        store.put_row(replace(store.row, sync_wanted_at=time.time()))
        await store.until(lambda: store.row.sync_wanted_at is None)
