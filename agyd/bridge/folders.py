"""Locates the files that agyd shares with agent-peer and Claude Code, and replaces them safely."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from agyd.agents.claude import user_settings
from agyd.core.paths import home_of

_USUAL_SOCKETS = Path("/tmp/cc-socks")


class Folders(NamedTuple):
    """Holds the folders of agent-peer and Claude Code, as the daemon's environment gives them."""

    agent_peer: Path
    claude: Path
    sockets: Path | None  # If the user has chosen one.

    @classmethod
    def of(cls, env: Mapping[str, str]) -> Self:
        sockets = env.get("AGENT_PEER_SOCKET_DIR")
        return cls(
            home_of(env) / ".agent-peer", user_settings.data_folder(env), Path(sockets).absolute() if sockets else None
        )

    @property
    def sessions(self) -> Path:
        return self.agent_peer / "sessions"

    @property
    def agent_peer_locks(self) -> Path:
        return self.agent_peer / "locks"

    def is_agent_peer_in_use(self) -> bool:
        """Return whether agent-peer has handled mail here. It makes this folder whenever it does."""
        return self.agent_peer_locks.is_dir()

    def note_agent_peer_in_use(self) -> None:
        """Record a sender that has only written to a socket so far, and may look for the answer in its inbox."""
        with contextlib.suppress(OSError):
            make(self.agent_peer_locks)

    @property
    def claude_sessions(self) -> Path:
        return self.claude / "sessions"


def socket_folder(chosen: Path | None, claudes: Path | None, usual: Path = _USUAL_SOCKETS) -> Path:
    """Return the folder for agyd's sockets.

    Claude Code sends only to sockets in the folders that it knows, so its own comes before the usual one.
    """
    if chosen:
        return chosen
    candidates = (each for each in (claudes, usual) if each and not _is_anothers(each))
    return next(candidates, Path(f"{usual}-{os.getuid()}"))


def _is_anothers(path: Path) -> bool:
    return os.path.lexists(path) and path.lstat().st_uid != os.getuid()


def make(folder: Path) -> Path:
    """Make a private folder. One that exists keeps its mode, since it is not agyd's alone."""
    if not folder.is_dir():
        make(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
    return folder


def replace(path: Path, text: str) -> None:
    """Replace a file, so that it is never seen half written. It is not synced, because the ledger is the record."""
    draft = make(path.parent) / f"{path.name}.tmp.{os.getpid()}"
    try:
        draft.write_text(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
