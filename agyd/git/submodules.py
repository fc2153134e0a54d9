"""Filling the submodules of a new worktree, which git leaves empty."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from agyd.git.runner import Git, GitError

log = logging.getLogger(__name__)


def fill(new: Git, original: Path) -> None:
    """Each is cloned from the `original` checkout if it is there: that needs no network, and has unpushed commits."""
    if not Path(new.folder, ".gitmodules").exists():
        return
    present = new.submodules()
    for name, path in re.findall(r"submodule\.([^\0\n]+)\.path\n([^\0]+)", new("config", "-z", "-lf", ".gitmodules")):
        if path not in present:
            continue
        inner, source = replace(new, folder=str(Path(new.folder, path))), original / path
        update = ("submodule", "update", "--quiet", "--init", "--", f":(literal){path}")
        if (source / ".git").exists():
            local = ("-c", f"submodule.{name}.url={source}", "-c", "protocol.file.allow=always")
            complete = new.maybe(*local, *update) is not None
            origin = replace(new, folder=str(source)).maybe("config", "remote.origin.url")
            if origin and Path(inner.folder, ".git").exists():
                inner("remote", "set-url", "--", "origin", origin)
            if not complete:  # The original has yet to fetch the commit.
                new(*update)
        elif new.maybe("config", "--bool", f"submodule.{name}.active") != "false":
            try:
                new(*update)
            except GitError as error:  # The original does without it too.
                log.warning("left the submodule %s empty: %s", inner.folder, error)
        fill(inner, source)
