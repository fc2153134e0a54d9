"""This module stores environments and tokens in the runtime folder, so that they are gone after a reboot.

Where a machine has no runtime folder, agyd keeps its own in /tmp, which confined workers can read. There the files are
encrypted, with a key in the state folder.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from agyd.core.paths import Paths, private_folder
from agyd.system.files import write_atomically

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

_ENCRYPTED = b"encrypted\n"


def write(paths: Paths, file: Path, content: bytes) -> None:
    """Write a file in the runtime folder, encrypted if that is in /tmp."""
    private_folder(paths.runtime)
    private_folder(file.parent)
    write_atomically(file, _ENCRYPTED + _cipher(paths).encrypt(content) if paths.runtime_is_in_tmp else content)


def read(paths: Paths, file: Path) -> bytes:
    """Return what was written. Raises FileNotFoundError if the file or its key has gone."""
    if not (content := file.read_bytes()).startswith(_ENCRYPTED):
        return content
    from cryptography.fernet import InvalidToken

    try:
        return _cipher(paths).decrypt(content.removeprefix(_ENCRYPTED))
    except InvalidToken:
        raise FileNotFoundError(f"the key to {file} has gone") from None


def _cipher(paths: Paths) -> "Fernet":
    from cryptography.fernet import Fernet  # Most daemons never need it, and it is large.

    if not paths.runtime_key.exists():
        write_atomically(paths.runtime_key, Fernet.generate_key())
    return Fernet(paths.runtime_key.read_bytes())
