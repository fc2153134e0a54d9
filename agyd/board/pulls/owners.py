"""Finding the task that wrote a line or a file of a board's branch. Every call blocks."""

import re
from collections.abc import Iterable

from agyd.board.model.task import Task
from agyd.forge.interface import Place
from agyd.git.repository import Repository
from agyd.git.runner import readable

_COMMIT = re.compile(r"[0-9a-f]{40,64}")
# As compilers and test runners write them: `a.py:12`, `"a.py", line 12` and `a.ts(12,3)`.
_FILE_AND_LINE = re.compile(r"(?<![\w./@+-])([\w./@+-]+)(?:(?::|\", line |\()(\d{1,9}))?")
_MOST_PLACES = 20


class Owners:
    """Names the author that a comment or a failure is for, among the tasks that have one."""

    def __init__(self, repository: Repository, tasks: Iterable[Task], base: str, tip: str) -> None:
        self._repository = repository
        self._base, self._tip = base, tip
        written = (task for task in tasks if not (task.removed or task.spec.manual))
        self._tasks = {commit: task.id for task in written for commit in task.commits}

    def only(self) -> str | None:
        """Return the task that wrote the whole change, if one did."""
        ids = set(self._tasks.values())
        return ids.pop() if len(ids) == 1 else None

    def of(self, place: Place) -> str | None:
        """Return the task that wrote the line or, if none did, the one that changed the file last."""
        git = self._repository.git()
        if place.line and _COMMIT.fullmatch(place.commit):
            lines = f"-L{place.line},{place.line}"
            blame = git.maybe("blame", "--porcelain", "--no-textconv", lines, place.commit, "--", place.path) or ""
            if id := self._tasks.get(blame.partition(" ")[0]):
                return id
        changes = git.maybe("rev-list", f"{self._base}..{self._tip}", "--", f":(top,literal){place.path}") or ""
        return next(filter(None, map(self._tasks.get, changes.split())), None)

    def named_in(self, log: str) -> str | None:
        """Return the owner of the last changed file that a log names. A file that is named with a line comes first."""
        changed = {readable(each.path) for each in self._repository.differences(self._base, self._tip)}
        places = []
        for name, line in reversed(_FILE_AND_LINE.findall(log)):
            parts = name.rstrip(".").split("/")
            # CI has the project in a folder of its own.
            ends = ("/".join(parts[start:]) for start in range(len(parts)))
            if path := next((end for end in ends if end in changed), None):
                places.append(Place(self._tip, path, int(line) if line else None))
        places = sorted(dict.fromkeys(places), key=lambda place: place.line is None)
        return next(filter(None, map(self.of, places[:_MOST_PLACES])), None)
