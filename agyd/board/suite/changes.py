"""Sorting the files that a commit changes into tests, checking scripts and the work itself."""

import dataclasses
from collections.abc import Collection

from agyd.board.suite import scripts, sources
from agyd.board.suite.edits import Edits
from agyd.git import trees
from agyd.git.index import Difference
from agyd.git.repository import Repository
from agyd.git.runner import readable
from agyd.plans.model import digest


@dataclasses.dataclass(frozen=True)
class SuiteChange:
    """What a commit does to the tests, and to the scripts that run them."""

    tests: list[Difference]  # With their helpers and data.
    scripts: list[Difference]  # Those that existed, and that do the checking for the gate or for the task's check.
    loosened: list[str]  # Those of them that now ignore a failure.
    emptied: list[str]  # Scripts of the gate or of any task's check that can no longer fail.
    others: dict[str, list[Difference]]  # Other tasks' checks, each with its scripts that the commit changes.
    has_code: bool  # Whether it changes anything else.
    edits: Edits
    fingerprint: str  # A hash of the new text of all the files that it changes.


def read_change(
    repository: Repository, files: list[Difference], gate: str | None, check: str | None, all_checks: Collection[str]
) -> SuiteChange:
    """Read the files that a commit changes. `check` is its own task's, and `all_checks` are the plan's. It blocks."""
    own = [command for command in (gate, check) if command]
    edited = [file for file in files if file.old.is_file and file.new.is_file]
    suspects = [file for file in edited if scripts.may_be_script(file.path, [*own, *all_checks])]
    with_tests = [file for file in files if sources.may_define_tests(file.path)]
    texts = trees.texts(repository, list(dict.fromkeys([*suspects, *with_tests])))

    changed_scripts, loosened, emptied = [], [], []
    others: dict[str, list[Difference]] = {}
    for file in [file for file in suspects if file.path in texts]:
        old, new = texts[file.path]
        if scripts.may_be_script(file.path, own) and scripts.changes_checking(file.path, old, new, own):
            changed_scripts.append(file)
            if scripts.is_loosened(file.path, old, new):
                loosened.append(readable(file.path))
        if scripts.is_emptied(file.path, old, new, [*own, *all_checks]):
            emptied.append(readable(file.path))
        for command in sorted(set(all_checks).difference(own)):
            if scripts.is_used_by(file.path, command) and scripts.changes_checking(file.path, old, new, [command]):
                others.setdefault(command, []).append(file)
    tests = [file for file in files if sources.is_test_file(file.path) and file not in changed_scripts]
    test_texts = {readable(file.path): texts[file.path] for file in with_tests if file.path in texts}
    return SuiteChange(
        tests=tests,
        scripts=changed_scripts,
        loosened=loosened,
        emptied=emptied,
        others=others,
        has_code=len(files) > len(tests) + len(changed_scripts),
        edits=Edits(test_texts, rewritable=scripts.named_by(check or "")),
        fingerprint=digest([(readable(file.path), file.new) for file in files]),
    )
