"""Closing the sites that a board's tasks have left, each as soon as its host is up."""

import anyio

from agyd.board.kit import AFTER_OUTAGE, Kit
from agyd.board.records import Hand
from agyd.protocol.errors import AgydError
from agyd.protocol.sites import CloseSite
from agyd.text import one_line


def to_close(kit: Kit) -> list[tuple[str, Hand]]:
    tasks = kit.sheet.tasks.values()
    return [(task.id, hand) for task in tasks for hand in task.left if not kit.hosts.why_down(hand.host)]


async def close_sites(kit: Kit) -> None:
    while left := to_close(kit):
        await _close(kit, *left[0])


async def _close(kit: Kit, id: str, hand: Hand) -> None:
    request = CloseSite(kit.site_of(hand), hand.safe, kit.sheet.tasks[id].byproducts)
    await kit.sheet.synced()  # Or a power cut could send the task back to a site that has gone.
    try:
        kept = (await kit.hosts.ask(hand.host, request)).text
    except AgydError as error:
        if kit.is_outage(hand.host, error):
            return await anyio.sleep(AFTER_OUTAGE)
        kept = f"{hand.name} and its worktree, which could not be cleared away: {error}" if hand.safe else ""
    task = kit.sheet.tasks[id]
    remarks = [*task.remarks, f"{hand.host} keeps {one_line(kept, 1000)}"][-3:] if kept else task.remarks
    return kit.sheet.note(id, left=[each for each in task.left if each != hand], remarks=remarks)
