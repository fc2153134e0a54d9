"""This module works out the folders that agy is given, and the one that it works in."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from agyd.testing.flags import Flags


def launch_folder() -> Path:
    """Return the current folder as Go tells it: by the name in $PWD, links and all, if that is this folder."""
    named = os.environ.get("PWD", "")
    with suppress(OSError):
        if os.path.isabs(named) and os.path.samefile(named, "."):
            return Path(named)
    return Path.cwd()


def as_given(flags: Flags) -> list[Path]:
    here = launch_folder()
    folders = (Path(os.path.normpath(here / folder)) for folder in [".", *flags.every("add-dir")])
    return list(dict.fromkeys(folders))


def in_order(flags: Flags) -> list[Path]:
    """Return the folders as agy sorts them: as URIs, with links unresolved. It works in the first."""
    return sorted(as_given(flags), key=lambda folder: quote(bytes(folder), safe="/$&+,:;=@"))
