"""Which lines the review page shows, and how."""

import os
import re

import pytest
from markupsafe import Markup

from agyctl.web import changes, highlighting, patches
from agyd.protocol.board import Span


@pytest.fixture
def commit(world, monkeypatch):
    """Commits files on a parent, by default the latest commit. A file of None is deleted."""
    monkeypatch.setattr(os, "environ", world.env)
    world.make_repository()

    def commit(files, parent="HEAD"):
        world.git("checkout", "-q", "--detach", parent)
        for name, text in files.items():
            if text is None:
                (world.project / name).unlink()
            else:
                (world.project / name).parent.mkdir(exist_ok=True)
                (world.project / name).write_bytes(text.encode())
        world.git("add", "-A"), world.git("commit", "-qm", "Change")
        id = world.git("rev-parse", "HEAD").strip()
        return Span(f"{id}^", id)

    return commit


def shown(world, spans, read=(), whole=False):
    """The changed lines of each unread file, for a user who has read the task when it was `read`."""
    repository = str(world.project)
    marks = {each.whole.key: each.whole for each in changes.files_of(repository, read, {}, whole=False)}
    signs = {"added": "+", "removed": "-"}
    return [
        (file.shown.path, *(signs[line.kind] + line.text for line in lines if line.kind in signs))
        for file in changes.files_of(repository, spans, marks, whole=whole)
        if not file.is_read
        for lines in [[each.line for each in patches.patch_of(repository, file.shown).part(0, 99, ())]]
    ]


def test_only_what_is_new_to_the_reader_is_shown_and_never_another_tasks_work(world, commit):
    first = commit({"a": "1\n", "b": "1\n", "c": "1\n"})
    other = commit({"b": "1\nother\n", "theirs": "x\n"})
    second = commit({"a": "1\n2\n", "b": "1\nother\n2\n"})
    assert shown(world, [first], read=[first]) == []
    assert shown(world, [first, second], read=[first]) == [("a", "+2"), ("b", "+2")]
    assert shown(world, [first, second]) == [("a", "+1", "+2"), ("b", "+1"), ("b", "+2"), ("c", "+1")]
    assert shown(world, [first, second], read=[first], whole=True)[0] == ("a", "+1", "+2")

    # Parked work is read, and then is changed and squashed onto a branch that has moved on.
    parked = commit({"a": "parked\n", "same": "s\n", "undone": "u\n"}, other.head)
    commit({"theirs": "y\n"}, other.head)
    landed = commit({"a": "landed\n", "same": "s\n"})
    assert shown(world, [landed], read=[parked]) == [("a", "-parked", "+landed"), ("undone", "-u")]


def test_odd_names_and_contents_are_shown_as_they_are(world, commit):
    files = {"*": "star\n", ":(top)x": "-- a\n@@ b\ndiff c", "new\nline": "n\n", "dos": "a\r\n", "mixed": "a\r\nb\n"}
    span = commit({"tracked.txt": None, "tracked.txt/inside": "in\n", "binary": "\0", **files})
    assert shown(world, [span]) == [
        ("*", "+star"),
        (":(top)x", "+-- a", "+@@ b", "+diff c"),
        ("binary",),
        ("dos", "+a"),
        ("mixed", "+a\r", "+b"),
        ("new\nline", "+n"),
        ("tracked.txt", "-one"),
        ("tracked.txt/inside", "+in"),
    ]


def test_a_long_file_comes_in_parts_that_together_have_each_line_once(world, commit):
    old = [f"line{number} = 0\n" for number in range(2500)]
    commit({"long.py": "".join(old)})
    new = [each.replace("0\n", "1\n") if at % 12 == 0 or 900 < at < 1300 else each for at, each in enumerate(old)]
    [file] = changes.files_of(str(world.project), [commit({"long.py": "".join(new)})], {}, whole=False)
    patch = patches.patch_of(str(world.project), file.shown)

    def unfolded(start, stop):
        pieces = list(patch.part(start, stop, ()))
        assert len(pieces) < 400
        for piece in pieces:
            yield from unfolded(*piece) if isinstance(piece, patches.Omitted) else [piece]

    lines = list(unfolded(0, None))
    for text, left_out in ((old, "added"), (new, "removed")):
        assert [f"{each.html.striptags()}\n" for each in lines if each.line.kind != left_out] == text
    assert len({each.key for each in lines}) == len(lines)
    assert lines[1].html == 'line0 = <mark><span class="number">1</span></mark>'
    folded = lines[7]
    assert folded not in patch.part(0, None, ()) and folded in patch.part(0, None, [folded.key])


@pytest.mark.parametrize("name", ["a.py", "a.html", "a.md", "a.robot", "a.sh-session", "unknown"])
def test_highlighting_changes_no_text_and_hides_none(name):
    lines = ['"""<script>', "", "\t$ x &amp; \N{RIGHT-TO-LEFT OVERRIDE} \x1b[2K\r", "```js", "<b>" * 200, '"""']
    drawn = [highlighting.html_of(each) for each in highlighting.styled(lines, highlighting.lexer_for(name))]
    texts = [Markup(re.sub(r'<span class="\w+">|</span>', "", each)) for each in drawn]
    assert "<" not in "".join(texts)
    assert [each.unescape() for each in texts] == [*lines[:2], "\t$ x &amp; \\u202e \\x1b[2K\\r", *lines[3:]]
