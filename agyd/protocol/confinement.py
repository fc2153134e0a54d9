"""These records say what a worker, or a command that is run for one, is confined to. `core.sandbox` enforces it."""

import shlex
from typing import Literal, Self

import msgspec

RefusedAccess = Literal["read", "write", "sockets"]


class Widening(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the user allows beyond the default."""

    read: list[str] = []  # Files and folders.
    write: list[str] = []
    sockets: list[str] = []  # Unix sockets, or folders that hold them.
    env: list[str] = []  # Names of variables that would be dropped, with * for any text.

    def without_relative_paths(self) -> Self:
        """Return what applies on another host, which does not have the checkout that relative paths start from."""

        def rooted(paths: list[str]) -> list[str]:
            return [path for path in paths if path.startswith(("/", "~/", "$HOME/", "${HOME}/"))]

        return type(self)(rooted(self.read), rooted(self.write), rooted(self.sockets), self.env)

    def __add__(self, other: Self) -> Self:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return type(self)(*(list(dict.fromkeys(ours + theirs)) for ours, theirs in pairs))


class Confinement(msgspec.Struct, frozen=True):
    """Says where one worker or gate may go. It is decided once and stored, and every path in it is a real one."""

    folder: str  # Its own, which it may write.
    private: str  # Holds its home, and the other two folders below.
    caches: str  # The package caches that it shares with others in the same project.
    temporary: str  # Its TMPDIR: one of `shared_temporary`, or else a folder of its own.
    project: str  # The user's checkout, which it may read. Without one, this is `folder`.
    user_home: str
    closed: list[str]  # What it may not read, besides that home's hidden paths: agyd's own folders, and keys.
    allowed: Widening = Widening()  # The worker's added folders are in `write`.
    owner: str = ""  # The private folder is removed once this path has gone.
    shared_temporary: list[str] = []  # Those of the system's temporary folders that hold nothing to protect.
    git_folders: list[str] = []  # The user's repository, which it may read.

    @property
    def home(self) -> str:
        return f"{self.private}/home"

    @property
    def agent_folder(self) -> str:
        """This holds copies of an agent's own files, which its commands cannot read."""
        return f"{self.private}/agent"

    @property
    def given(self) -> str:
        """This holds what it may read and not change, such as the scripts that confine its commands."""
        return f"{self.private}/given"

    @property
    def writable(self) -> list[str]:
        """The places that it was given to work in."""
        return [self.folder, *self.allowed.write]


class Refusal(msgspec.Struct, frozen=True):
    """Names something that confinement refused."""

    access: RefusedAccess
    path: str
    to_allow: str  # That path, or its folder.

    @property
    def flag(self) -> str:
        """The words that would allow it at `launch`."""
        return f"--{self.access.removesuffix('s')} {shlex.quote(self.to_allow)}"

    @property
    def line(self) -> str:
        """The line that would allow it in a plan, or under [workers] in the settings."""
        return f"{self.access} = {msgspec.json.encode([self.to_allow]).decode()}"
