"""Follows Codex's threads as they are closed and resumed, which Codex has no hook to report."""

import os
from pathlib import Path

from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh import codex_threads
from agyd.mesh.delivery import Delivery
from agyd.mesh.directory import IDENTITIES, Directory, Identity
from agyd.system import os_api


class CodexSessions:
    """Keeps each Codex peer's process up to date in the directory, from Codex's lock files."""

    def __init__(self, ledger: Ledger, wakeups: Wakeups, directory: Directory, delivery: Delivery) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._directory = directory
        self._delivery = delivery
        self._folders: set[Path] = set()
        self._open: set[str] = set()

    def _peers(self) -> list[Identity]:
        return self._ledger.all(Identity, "SELECT * FROM identities WHERE kind = 'codex' AND NOT stopped")

    def new_folders(self) -> set[Path]:
        """Return the folders of thread locks that are not watched yet. Each is returned once."""
        if not (peers := self._peers()):
            return set()
        known = {Path(os.fsdecode(path)) for path in self._ledger.column("SELECT path FROM codex_folders")}
        for peer in peers:
            running = peer.pid and os_api.is_alive(peer.pid, peer.birth)
            if running and (folder := codex_threads.locks_folder(peer.pid or 0, peer.birth)) not in known:
                self._ledger.write("INSERT INTO codex_folders VALUES (?)", bytes(folder))
                known.add(folder)
        new = {*known, codex_threads.locks_folder_in(os.environ)} - self._folders
        self._folders |= new
        return new

    async def find_resumed(self) -> None:
        """Give each thread the process that has it now. `ForeignPeers` follows those that listen with agent-peer."""
        peers = [peer for peer in self._peers() if peer.conversation and not peer.is_foreign_and_alive]
        last_in = {peer.conversation or "": peer.pid for peer in peers}
        moved = await in_thread(codex_threads.moved, last_in, list(self._folders))
        for peer in peers:
            if (process := moved.get(peer.conversation or "")) and self._directory.named(peer.name) == peer:
                self._directory.put(peer.name, process, busy=False)
        self.pass_on_changes()

    def pass_on_changes(self) -> None:
        """Announce the threads that have been opened or closed, which needs no process to start or end."""
        before, self._open = self._open, {peer.name for peer in self._peers() if peer.alive}
        if self._open != before:
            self._wakeups.notify(IDENTITIES)
        for name in self._open - before:
            self._delivery.schedule_delivery(name)
