"""This is the screen of `agyctl join`, a person's two-way view of a thread."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Footer, Static

from agyctl.screens import drawing
from agyctl.screens.live import LiveApp
from agyctl.screens.widgets import Composer, Picker, Tail
from agyd.protocol.base import USER
from agyd.protocol.daemon import Overview, WatchTeam
from agyd.protocol.errors import AgydError
from agyd.protocol.mesh import Logs, Mail, Message, Peer, Post, ReadThread, Send
from agyd.text import one_line

HISTORY = 200


class Join(LiveApp):
    """Shows a thread's posts as they come, above a box in which to post and to mention sessions."""

    AUTO_FOCUS = "Composer, SelectionList"
    BINDINGS = [
        Binding("ctrl+t", "invite", "Invite"),
        Binding("pageup", "page(-1)", show=False, priority=True),
        Binding("pagedown", "page(1)", show=False, priority=True),
        Binding("ctrl+c", "quit", "Leave", priority=True),
    ]

    def __init__(
        self,
        thread: str,
        member: str,
        *,
        invite: bool = False,
        everywhere: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(env, cwd)
        self._thread, self._member = thread, member
        self._claimed = None if member == USER else member
        self._invite_at_once, self._everywhere = invite, everywhere
        self._peers: list[Peer] = []
        self._in_worktrees: dict[str, str] = {}
        self._latest: Message | None = None
        self._posts = Tail(id="posts", can_focus=False)
        self._hint = Static(id="hint")  # A receipt may come after the screen has closed, when no query would find it.
        self._composer = Composer(self._post, "Enter posts. An @name wakes that session; Tab completes it.")

    def compose(self) -> ComposeResult:
        yield Static(Text.assemble((f"#{self._thread}", "bold"), "  as ", drawing.name(self._member)), id="headline")
        yield Static(id="trouble")
        yield self._posts
        yield self._hint
        yield self._composer
        yield Footer()

    def on_mount(self) -> None:
        self.run_worker(self.follow(Logs(HISTORY, thread=self._thread, follow=True), self._show))
        self.run_worker(self.follow(WatchTeam(), self._note_team))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("invite", "page") or len(self.screen_stack) == 1

    async def action_quit(self) -> None:
        with contextlib.suppress(AgydError):
            await self.agyd.leave_thread(self._thread, self._claimed)
        self.exit()

    def action_page(self, direction: int) -> None:
        self._posts.scroll_relative(y=direction * self._posts.size.height, animate=False)

    def _show(self, mail: Mail) -> None:
        lines = []
        for post in mail.messages:
            if self._latest and post.id <= self._latest.id:
                continue  # History comes again after a `daemon stop`.
            if not self._latest and post.seq != 1:
                lines.append(Static(Text(f"Earlier: agyctl logs --thread {self._thread} -a"), classes="divider"))
            if not self._latest or drawing.day(post) != drawing.day(self._latest):
                lines.append(Static(Text(drawing.day(post)), classes="divider"))
            lines.append(Static(drawing.post(post, self._member)))
            self._latest = post
        if lines:
            self._posts.mount_all(lines)
            self._posts.remove_children(self._posts.children[: -2 * HISTORY])
            self._mark_read()

    @work
    async def _mark_read(self) -> None:
        """Mark the posts as read by peeking.

        A blocked reader would count as woken by each post, and so trip the loop breaker.
        """
        with contextlib.suppress(AgydError):  # It ends by timing out.
            while True:
                await self.agyd.call(ReadThread(self._thread, self._claimed, timeout=0.001))

    async def _post(self, text: str) -> bool:
        if receipt := await self.ask(Post(self._thread, text, self._claimed)):
            self._posts.scroll_end(animate=False)
            self._hint.update(Text(one_line(f"Posted; {receipt.detail}" if receipt.detail else "")))
        return receipt is not None

    def _note_team(self, team: Overview) -> None:
        self._peers = [peer for peer in team.peers if peer.alive and peer.name != self._member]
        self._composer.names = [*(peer.name for peer in self._peers), "all"]
        self._in_worktrees = team.repositories
        if self._invite_at_once:
            self._invite_at_once = False
            self.action_invite()

    def on_text_area_selection_changed(self) -> None:
        if self._composer.text:
            self._hint.update(Text("  ").join(map(drawing.name, self._composer.completions()[1])))

    def _is_here(self, peer: Peer) -> bool:
        folders = (peer.cwd, self._in_worktrees.get(peer.name, ""))
        return any(Path(each).is_relative_to(self.folder) for each in folders)

    @work
    async def action_invite(self) -> None:
        # On another host, only an id with its host names this thread.
        able = [peer for peer in self._peers if "@" in self._thread or "@" not in peer.name]
        offered = [peer for peer in able if self._everywhere or self._is_here(peer)]
        if not offered:
            self.tell("No session is in this folder. `join -a` offers all." if self._peers else "Nobody else is here.")
            return
        thread = self._thread
        text = (
            f"[change]: {self._member} invites you to the thread {thread}. Read it with "
            f'`agyctl thread {thread} --timeout 5`, and post with `agyctl send --thread {thread} "..."`.'
        )
        picked = await self.push_screen_wait(Picker(f"Invite to #{thread}", offered))
        if invited := [name for name in picked if await self.ask(Send(name, text, self._claimed))]:
            self._hint.update(Text(one_line(f"Invited {', '.join(invited)}")))
