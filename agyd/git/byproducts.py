"""The ignored files that a gate makes. An author's worktree may have the same ones, and they are not its work.

A byproduct is a file's path, or a digest of the paths in a folder that has too many to list.
"""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from agyd.git import unsaved
from agyd.git.runner import readable

_MOST_LISTED = 30


def at(checkout: Path, path: str) -> list[str]:
    """List the byproducts at or below an ignored path."""
    files = [str(file.relative_to(checkout)) for file, _ in unsaved.contents(checkout / path)]
    if len(files) <= _MOST_LISTED:
        return list(map(readable, files))
    return [hashlib.sha256(os.fsencode("\0".join(sorted(files)))).hexdigest()]


def explain(byproducts: Collection[str], checkout: Path, path: str) -> bool:
    """Return whether the gate made every file that is at or below an ignored path."""
    return all(each in byproducts for each in at(checkout, path))
