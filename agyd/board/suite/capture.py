"""Getting the test runners that a command starts to say which tests they ran, with no change to the command.

pytest and Node take extra options from the environment. Their reports go to a folder inside the clone's `.git`, which
even a confined command may write. Any JUnit report that the command writes by itself is read too. Failing all that,
the totals are taken from its output.
"""

import contextlib
import os
import re
import shlex
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import anyio

from agyd.board.suite import formats
from agyd.board.suite.results import Case, Results

_NODE_HOOK = Path(__file__).with_name("report_tests.cjs")
_LARGEST_REPORT = 64 << 20  # Bytes.
_SEARCHED_OUTPUT = 4 << 20  # Bytes at the end of a log.
_NOT_SEARCHED = {".git", "node_modules", ".venv", "venv", "site-packages", "__pycache__"}
# pytest expands variables in its report's path, and sets this one while a test runs. So a pytest that a test starts
# writes somewhere else, and only the outermost writes to the file that has this very name.
_PYTEST_REPORT = "pytest-${PYTEST_CURRENT_TEST}.xml"


class Capture:
    """The place to which the test runners of one command report."""

    def __init__(self, clone: str, folder: Path) -> None:
        self._clone = os.path.realpath(clone)
        self._folder = folder
        shutil.copyfile(_NODE_HOOK, folder / _NODE_HOOK.name)
        # Each pytest would replace the report of the one before it. Through a pipe, they all arrive.
        os.mkfifo(folder / _PYTEST_REPORT)
        self._pipe = os.open(folder / _PYTEST_REPORT, os.O_RDWR | os.O_NONBLOCK)
        self._began = os.fstat(self._pipe).st_mtime_ns
        self._piped = bytearray()

    @property
    def options(self) -> dict[str, str]:
        """What to add to these variables of the command's environment."""
        hook = re.sub(r'["\\]', r"\\\g<0>", str(self._folder / _NODE_HOOK.name))
        return {
            "PYTEST_ADDOPTS": shlex.quote(f"--junitxml={self._folder / _PYTEST_REPORT}"),
            "NODE_OPTIONS": f'--require "{hook}"',
        }

    async def listen(self) -> None:
        """Keep the pipe empty, so that no writer waits."""
        while True:
            await anyio.wait_readable(self._pipe)
            with contextlib.suppress(BlockingIOError):
                self._take()

    def _take(self) -> None:
        piece = os.read(self._pipe, 1 << 20)
        if len(self._piped) < _LARGEST_REPORT:
            self._piped += piece

    def stop_listening(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._take()
        os.close(self._pipe)

    def results(self, log: str) -> Results | None:
        """Return the tests that the command ran, or None if it gave no sign of any. It blocks."""
        reports = [formats.junit_cases(b"<?xml" + each) for each in bytes(self._piped).split(b"<?xml")[1:]]
        reports += [formats.jest_cases(_read(path), self._clone) for path in sorted(self._folder.glob("node-*.json"))]
        asked_for = {_words(case) for report in reports for case in report or ()}
        for path in self._new_xml_files():
            if (report := formats.junit_cases(_read(path))) is not None:
                reports.append([case for case in report if _words(case) not in asked_for])
        if cases := [case for report in reports for case in report or ()]:
            return Results.of(cases)
        if counts := formats.printed_counts(_read(Path(log), _SEARCHED_OUTPUT).decode(errors="replace")):
            return Results(counts)
        return Results.of([]) if [] in reports else None

    def _new_xml_files(self) -> Iterator[Path]:
        for parent, folders, files in os.walk(self._clone):
            folders[:] = sorted(set(folders) - _NOT_SEARCHED)
            for path in (Path(parent, name) for name in sorted(files) if name.endswith(".xml")):
                if path.lstat().st_mtime_ns >= self._began:
                    yield path


@contextlib.asynccontextmanager
async def capturing(clone: str) -> AsyncIterator[Capture]:
    """Take in the reports of the command that runs in this block. They can be read until the clone is replaced."""
    capture = Capture(clone, Path(tempfile.mkdtemp(prefix="agyd-tests-", dir=Path(clone, ".git"))))
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(capture.listen)
            yield capture
            group.cancel_scope.cancel()
    finally:
        capture.stop_listening()


def _words(case: Case) -> tuple[str, ...]:
    """Return what stays the same when one test is in two reports of different formats."""
    return tuple(re.findall(r"\w+", f"{case.group} {case.title}{case.row}"))


def _read(path: Path, most: int = _LARGEST_REPORT) -> bytes:
    """Return the end of a file. The command may have left a link or a pipe in its place, which reads as empty."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            facts = os.fstat(file.fileno())
            if not stat.S_ISREG(facts.st_mode):
                return b""
            file.seek(max(facts.st_size - most, 0))
            return file.read()
    except OSError:
        return b""
