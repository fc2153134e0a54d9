"""Telling whether anything in a folder has changed."""

import hashlib
import os
from pathlib import Path


def fingerprint(folder, without=("__pycache__", ".git")):
    """Map each file and link below the folder to a hash of what it holds."""
    found = {}
    for above, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in without]
        for path in (Path(above, name) for name in (*folders, *files)):
            if path.is_symlink():
                found[str(path)] = os.readlink(path)
            elif path.is_file():
                found[str(path)] = hashlib.sha256(path.read_bytes()).hexdigest()
    return found
