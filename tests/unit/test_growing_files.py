"""Files that are read while another process appends to them. Even one `write` can be seen half done."""

import io
import json
from pathlib import Path

import pytest

from agyd.bridge.thread_files import ReadPosition, ThreadFiles
from agyd.workers import journal
from agyd.workers.keeper_connection import KeeperConnection, journal_path


@pytest.fixture
def half_written(monkeypatch):
    """Return a function that writes a line and a half. The rest is added just when a read has found no more."""
    unwritten = {}

    class GrowingFile(io.FileIO):
        def readinto(self, buffer):
            if not (count := super().readinto(buffer)) and self.name in unwritten:
                with io.FileIO(self.name, "a") as file:
                    file.write(unwritten.pop(self.name))
            return count

    def write(path, lines):
        text, cut = b"".join(lines), len(lines[0]) + len(lines[1]) // 2
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text[:cut])
        unwritten[str(path)] = text[cut:]
        monkeypatch.setattr(Path, "open", lambda path, _: io.BufferedReader(GrowingFile(str(path))))

    yield write
    assert not unwritten


def test_no_line_of_an_agent_is_lost(tmp_path, half_written):
    said = [b"init", b"the result that ends the turn", b"more"]
    half_written(journal_path(tmp_path, "run"), [journal.line(journal.Kind.OUT, each) for each in said])
    connection = KeeperConnection(tmp_path, "run")
    records = connection.records(0)
    records += connection.records(records[-1].end)
    assert [(each.kind, each.data) for each in records] == [(journal.Kind.OUT, each) for each in said]


def test_no_post_of_agent_peer_is_lost(tmp_path, half_written):
    lines = [json.dumps({"seq": seq, "content": "word " * 20}).encode() + b"\n" for seq in (1, 2, 3)]
    half_written(tmp_path / "threads/plans.jsonl", lines)
    first, place = ThreadFiles(tmp_path, "plans").read(ReadPosition())
    second, place = ThreadFiles(tmp_path, "plans").read(place)
    assert [post.seq for post in first + second] == [1, 2, 3] and place.position == sum(map(len, lines))
