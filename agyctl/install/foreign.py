"""The two files of other people's that are ever edited: with a backup first, atomically, and reversibly."""

import codecs
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from agyctl.install import rtk_config
from agyctl.install.record import Edited, backup_name, content_of
from agyd.agents.agy import allow_list
from agyd.protocol.errors import BadInput
from agyd.system.files import write_atomically
from agyd.text import one_line


class Format(Protocol):
    def present(self, text: str, /) -> list[str]:
        """Raises ValueError if the text is malformed."""

    def add(self, text: str, items: Sequence[str], /) -> str: ...

    def remove(self, text: str, items: Sequence[str], /) -> str: ...


FORMATS: dict[str, Format] = {"rtk": rtk_config, "allow": allow_list}


class Edit(NamedTuple):
    topic: str
    path: Path
    before: bytes | None
    after: bytes
    added: list[str]

    def note(self, earlier: Edited | None) -> Edited:
        """What the record is to say. The first backup is the one worth having."""
        backup = None if self.before is None else str(backup_name(self.path))
        if earlier and earlier.path == str(self.path):
            return Edited(earlier.path, earlier.backup or backup, list(dict.fromkeys(self.added + earlier.added)))
        return Edited(str(self.path), backup, self.added)

    def apply(self, noted: Edited) -> None:
        if noted.backup and self.before is not None and not os.path.lexists(noted.backup):
            write_atomically(Path(noted.backup), self.before)
        _replace(self.path, self.after)


def plan(topic: str, path: Path, wanted: Sequence[str]) -> Edit | None:
    before = content_of(path)
    present = _present(topic, path, before or b"")
    if not (missing := [item for item in wanted if item not in present]):
        return None
    return Edit(topic, path, before, _changed(before or b"", FORMATS[topic].add, missing), missing)


def take_back(topic: str, edited: Edited) -> None:
    """The very bytes that were there, unless the file has been edited since: then only our items go."""
    path, form = Path(edited.path), FORMATS[topic]
    if (now := content_of(path)) is not None:
        _present(topic, path, now)
        original = content_of(Path(edited.backup)) if edited.backup else b""
        if original is None or not _is_only_edit(form, original, edited.added, now):
            _replace(path, _changed(now, form.remove, edited.added))
        elif edited.backup:
            _replace(path, original)
        else:
            path.resolve().unlink()
    if edited.backup:
        Path(edited.backup).unlink(missing_ok=True)


def _is_only_edit(form: Format, original: bytes, added: list[str], now: bytes) -> bool:
    try:
        form.present(original.decode("utf-8-sig"))
    except ValueError:
        return False
    return _changed(original, form.add, added) == now


def _present(topic: str, path: Path, content: bytes) -> list[str]:
    try:
        return FORMATS[topic].present(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8, then try again.") from None
    except ValueError as error:
        raise BadInput(f"{path} is malformed: {one_line(str(error))}. Correct it, then try again.") from None


def _changed(content: bytes, change: Callable[[str, Sequence[str]], str], items: Sequence[str]) -> bytes:
    """The file keeps its BOM and its line ends."""
    newline = "\r\n" if content.count(b"\r\n") == content.count(b"\n") > 0 else "\n"
    text = change(content.decode("utf-8-sig").replace(newline, "\n"), items).replace("\n", newline)
    return text.encode("utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8")


def _replace(path: Path, content: bytes) -> None:
    """Through a link, as into a repository of dotfiles, and with the mode that the file had."""
    write_atomically(path.resolve(), content, path.stat().st_mode & 0o777 if path.exists() else 0o600)
