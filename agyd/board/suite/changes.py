"""Sorting the files that a commit changes into tests, checking scripts and the work itself."""

from collections.abc import Collection

from agyd.board.suite import scripts, sources
from agyd.board.suite.edits import Edits, assertions_in
from agyd.git.changed_files import ChangedFiles, Texts
from agyd.git.index import Difference
from agyd.git.runner import readable


class SuiteChange:
    """What a commit does to the tests, and to the scripts that run them."""

    def __init__(self, edits: Edits) -> None:
        self.edits = edits
        self.tests: list[Difference] = []  # With their helpers and data.
        self.scripts: list[Difference] = []  # Those that existed, and do the checking for the gate or the task's check.
        self.loosened: list[str] = []  # Those of them that now ignore a failure.
        self.emptied: list[str] = []  # Scripts of the gate or of any task's check that can no longer fail.
        self.others: dict[str, list[Difference]] = {}  # Other tasks' checks, each with its scripts that have changed.
        self.unread: list[str] = []  # Tests and scripts that existed, and are too large to compare.
        self.has_code = False  # Whether it changes anything but tests and scripts.


def read_change(changed: ChangedFiles, gate: str | None, check: str | None, all_checks: Collection[str]) -> SuiteChange:
    """Read the files that a commit changes. `check` is its own task's, and `all_checks` are the plan's. It blocks."""
    files, own = changed.differences, [command for command in (gate, check) if command]
    commands = [*own, *all_checks]
    change = SuiteChange(Edits(rewritable=scripts.named_by(check or "")))

    def may_be_script(file: Difference) -> bool:
        return file.old.is_file and file.new.is_file and scripts.may_be_script(file.path, commands)

    # Only a file that existed can lose a test, so those come first in case of no room, and the deleted before all.
    wanted = [file for file in files if may_be_script(file) or sources.may_define_tests(file.path)]
    wanted.sort(key=lambda file: (not file.old.is_file, file.new.is_file))
    for file, texts in zip(wanted, changed.texts(wanted), strict=True):
        is_read = texts is not None
        if texts and may_be_script(file):
            _note_script(change, file, texts, own, all_checks)
        if sources.may_define_tests(file.path):
            is_read = change.edits.add(readable(file.path), texts, is_new=not file.old.is_file)
        if file.old.is_file and not is_read:
            change.unread.append(readable(file.path))
    if change.edits.unread:
        change.edits.assertions_lost = _assertions_lost(changed, wanted, set(change.edits.unread))
    change.tests = [file for file in files if sources.is_test_file(file.path) and file not in change.scripts]
    change.has_code = len(files) > len(change.tests) + len(change.scripts)
    return change


def _assertions_lost(changed: ChangedFiles, files: list[Difference], unread: set[str]) -> int:
    """Return how many assertions the unread files have lost, less those that may have moved to other tests."""

    def lost_by(some: list[Difference]) -> int:
        before = changed.count_in([file.old for file in some], _assertions_in_code)
        return before - changed.count_in([file.new for file in some], _assertions_in_code)

    others = [file for file in files if sources.may_define_tests(file.path) and readable(file.path) not in unread]
    return lost_by([file for file in files if readable(file.path) in unread]) + min(lost_by(others), 0)


def _assertions_in_code(line: str) -> int:
    return 0 if line.lstrip().startswith(("#", "//", "/*", "*", '"""')) else assertions_in(line)


def _note_script(
    change: SuiteChange, file: Difference, texts: Texts, own: list[str], all_checks: Collection[str]
) -> None:
    """Note what an edit does to a file that may be a checking script. `own` are the gate and the task's check."""
    path, (old, new) = file.path, texts
    if scripts.may_be_script(path, own) and scripts.changes_checking(path, old, new, own):
        change.scripts.append(file)
        if scripts.is_loosened(path, old, new):
            change.loosened.append(readable(path))
    if scripts.is_emptied(path, old, new, [*own, *all_checks]):
        change.emptied.append(readable(path))
    for command in sorted(set(all_checks).difference(own)):
        if scripts.is_used_by(path, command) and scripts.changes_checking(path, old, new, [command]):
            change.others.setdefault(command, []).append(file)
