"""Finds, in a Claude Code session's transcript, the peers' messages that its model has been shown."""

import re
from pathlib import Path

import msgspec

from agyd.bridge import lenient_json
from agyd.system.files import finished_lines


class _Origin(msgspec.Struct):
    msg_id: str | None = None


class _Attachment(msgspec.Struct):
    type: str = ""
    origin: _Origin | None = None


class _Line(msgspec.Struct, rename="camel"):
    """A message that starts a turn is a `user` line. One that is read between tool calls is an attachment."""

    type: str
    is_meta: bool = False
    origin: _Origin | None = None
    attachment: _Attachment | None = None


class Transcript:
    """Follows one session's transcript as it grows."""

    def __init__(self, projects: Path, session: str, cwd: str) -> None:
        self.path = projects / re.sub(r"[^A-Za-z0-9]", "-", cwd) / f"{session}.jsonl"
        self.exists = False
        self.read_ids: set[str] = set()
        self._projects = projects
        self._position = 0
        self._has_mail_without_id = False

    @property
    def hides_ids(self) -> bool:
        """Return whether this Claude Code records peers' messages without ids, so that none can be called missing."""
        return self._has_mail_without_id and not self.read_ids

    def read_on(self) -> None:
        """Take in the lines that have been added. This blocks on the disk."""
        if not self.path.is_file():  # Claude Code shortens a long folder name, and a session can move.
            found = (folder / self.path.name for folder in self._projects.glob("*"))
            self.path = next(filter(Path.is_file, found), self.path)
            self._position = 0
        self.exists = self.path.is_file()
        if not self.exists:
            return
        if self.path.stat().st_size < self._position:
            self._position = 0
        with self.path.open("rb") as file:
            file.seek(self._position)
            for raw in finished_lines(file):
                self._position += len(raw)
                if b"<cross-session-message" in raw and (line := lenient_json.parse(raw, _Line)):
                    self._take(line)

    def _take(self, line: _Line) -> None:
        if line.attachment and line.attachment.type == "queued_command":
            origin = line.attachment.origin
        elif line.type == "user" and (line.is_meta or line.origin):
            origin = line.origin
        else:
            return
        if origin and origin.msg_id:
            self.read_ids.add(origin.msg_id)
        else:
            self._has_mail_without_id = True
