"""This module edits the settings of RTK and of agy: with a backup first, atomically, and reversibly."""

import codecs
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from agyctl.install import rtk_config
from agyctl.install.record import Edited, backup_name, content_of, why_untouchable
from agyctl.install.report import Line
from agyd.agents.agy import allow_list
from agyd.protocol.errors import BadInput
from agyd.system.files import write_atomically
from agyd.text import one_line


class Format(Protocol):
    def present(self, text: str, /) -> list[str]:
        """Return the items that the text has, or raise `ValueError` if it is malformed."""

    def add(self, text: str, items: Sequence[str], /) -> str: ...

    def remove(self, text: str, items: Sequence[str], /) -> str: ...


FORMATS: dict[str, Format] = {"rtk": rtk_config, "allow": allow_list}
# How a person would write an item, and where.
_BY_HAND = {"rtk": ("{} = true", "under [hooks]"), "allow": ('"{}"', "in the list permissions.allow")}


class Edit(NamedTuple):
    topic: str
    path: Path
    before: bytes | None
    after: bytes
    added: list[str]

    def note(self, earlier: Edited | None) -> Edited:
        """Return what the install record is to say of this edit. The first backup is the one worth having."""
        backup = None if self.before is None else str(backup_name(self.path))
        if earlier and earlier.path == str(self.path):
            return Edited(earlier.path, earlier.backup or backup, list(dict.fromkeys(self.added + earlier.added)))
        return Edited(str(self.path), backup, self.added)

    def apply(self, noted: Edited) -> None:
        if noted.backup and self.before is not None and not os.path.lexists(noted.backup):
            write_atomically(Path(noted.backup), self.before)
        _replace(self.path, self.after)


def plan(topic: str, path: Path, wanted: Sequence[str]) -> Edit | Line | None:
    """Return the edit that adds the wanted items.

    Return None if the file has them all, or advice if it is not ours to change.
    """
    before = content_of(path) if os.access(path, os.R_OK) else None
    present = _present(topic, path, before or b"")
    if not (missing := [item for item in wanted if item not in present]):
        return None
    if why := _why_left_alone(path):
        return Line("note", topic, f"{why}, so it is left alone", f"Add to {path}: {_by_hand(topic, missing)}.")
    return Edit(topic, path, before, _changed(before or b"", FORMATS[topic].add, missing), missing)


def _why_left_alone(path: Path) -> str:
    """Return why the file is not ours to change. Managers of dotfiles link either a file or its whole folder."""
    return f"{path.parent} is a link" if path.parent.is_symlink() else why_untouchable(path)


def _by_hand(topic: str, items: Sequence[str]) -> str:
    form, place = _BY_HAND[topic]
    return f"{', '.join(map(form.format, items))} {place}"


def take_back(topic: str, edited: Edited) -> Line:
    """Restore the very bytes that were there or, if the file has been edited since, remove only our items."""
    path, form = Path(edited.path), FORMATS[topic]
    now = content_of(path)
    ours = [item for item in edited.added if item in _present(topic, path, now or b"")]
    if ours and (why := _why_left_alone(path)):
        return Line("note", topic, f"{why}, so it is left alone", f"Remove from {path}: {_by_hand(topic, ours)}.")
    if ours and now is not None:
        original = content_of(Path(edited.backup)) if edited.backup else b""
        if original is None or not _is_only_edit(form, original, edited.added, now):
            _replace(path, _changed(now, form.remove, edited.added))
        elif edited.backup:
            _replace(path, original)
        else:
            path.unlink()
    if edited.backup and not why_untouchable(Path(edited.backup)):
        Path(edited.backup).unlink(missing_ok=True)
    return Line("done", topic, f"take {', '.join(edited.added)} out of {path}")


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
    """Apply a change to a file's content, and keep its BOM and its line ends."""
    newline = "\r\n" if content.count(b"\r\n") == content.count(b"\n") > 0 else "\n"
    text = change(content.decode("utf-8-sig").replace(newline, "\n"), items).replace("\n", newline)
    return text.encode("utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8")


def _replace(path: Path, content: bytes) -> None:
    """Write a file atomically, with the mode that it had."""
    write_atomically(path, content, path.stat().st_mode & 0o777 if path.exists() else 0o600)
