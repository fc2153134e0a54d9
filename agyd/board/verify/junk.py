"""The verifier that keeps what is plainly not source off the board's branch.

The project's own base says what is usual for it, so one that commits such things already is not stopped for more.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

from agyd.board.model import prompts
from agyd.board.suite.sources import is_test_file
from agyd.board.verify.interface import Objection, Pass, Submission, Verdict
from agyd.core.threads import in_thread
from agyd.git.changed_files import ChangedFiles
from agyd.git.index import Difference
from agyd.git.runner import readable
from agyd.text import listed, plural

MANY_FILES = 200
LARGE = 5_000_000  # Bytes.
LARGE_ASSET = 25_000_000
_FILES_OF_A_FIXTURE = 20

_TOOLS_FOLDER = re.compile(
    r"""(?:^|/)(?: node_modules | bower_components | jspm_packages | \.pnpm-store | site-packages | __pypackages__
        | \.venv | \.tox | \.nox | \.eggs | [^/]+\.egg-info | \.(?:mypy|pytest|ruff)_cache | htmlcov | \.nyc_output
        | lcov-report | \.gradle | \.terraform | \.next | \.parcel-cache | vendor/bundle )(?=/)""",
    re.VERBOSE,
)
_MARK_OF_A_TOOLS_FOLDER = re.compile(r"/(?:pyvenv\.cfg|conda-meta/history|CACHEDIR\.TAG)$")
_LEFTOVER = re.compile(r"(?:(?<![^/])(?:\.DS_Store|nohup\.out|npm-debug\.log|\.coverage)|\.(?:pyc|swp|orig|rej))$")
_DUMP = re.compile(r"(?:^|/)(?:vg)?core(?:\.\d+|\.[^/]+\.\d+)?$|\.(?:core|coredump|dmp|hprof)$")
_SUFFIXES_OF_PROGRAMS = ("", ".out", ".o", ".so", ".test")
_STARTS_OF_PROGRAMS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # On Linux and on macOS.
_ASSET = re.compile(
    r"(?:\.(?:png|jpe?g|gif|webp|avif|svg|ico|pdf|woff2?|[ot]tf|mp[34]|webm|ogg|wav|lock|lockb)|-lock\.\w+)$", re.I
)
_VENDORED = re.compile(r"(?:^|/)(?:_?vendor(?:ed)?|third[_-]?party|externals?|deps|Pods|node_modules|\.yarn)(?=/)")


async def refuse_junk(submission: Submission) -> Verdict:
    """Object to a commit that adds dependencies, a dump, a very large file or hundreds of stray ones."""
    if not (found := await in_thread(junk_added, await submission.files())):
        return Pass()
    why = (
        f"It adds what is not source: {listed(found, 50)}. Delete that, or have git ignore it and run "
        "`git rm -r --cached` on it. If the task needs it to be committed, leave it and say why: the user will decide."
    )
    reason = f"it adds what is not source: {listed(found)}"
    return Objection("not_source", reason, prompts.sent_back(submission.task.spec, why))


def junk_added(files: ChangedFiles) -> list[str]:
    """Describe what a change adds that is plainly not source."""
    written = [each for each in files.written if not files.is_moved(each)]
    folders = _tools_folders(files, [each.path for each in written if not each.old.exists])
    inside = tuple(f"{folder}/" for folder in folders)
    others = [each for each in written if not each.path.startswith(inside)]
    found = [f"{folder}/ ({plural(count, 'file')})" for folder, count in folders.items()]
    found += [f"{each.path} ({what})" for each in others if (what := _what_is_wrong_with(files, each))]
    found += _strays(files, _not_renamed(files, [each.path for each in others if not each.old.exists]))
    return list(map(readable, found))


def _base_has_folder(files: ChangedFiles, folder: str) -> bool:
    return any(path.startswith(f"{folder}/") for path in files.paths_in_base)


def _tools_folders(files: ChangedFiles, added: list[str]) -> dict[str, int]:
    """Count the files of each new folder of dependencies, virtual environment or cache."""
    marked = [path[: mark.start()] for path in added if (mark := _MARK_OF_A_TOOLS_FOLDER.search(path))]
    counts = Counter[str]()
    for path in added:
        if folder := next((each for each in marked if path.startswith(f"{each}/")), None):
            counts[folder] += 1
        elif named := _TOOLS_FOLDER.search(path):
            counts[path[: named.end()]] += 1
    return {
        folder: count
        for folder, count in counts.items()
        if not (count <= _FILES_OF_A_FIXTURE and is_test_file(f"{folder}/")) and not _base_has_folder(files, folder)
    }


def _what_is_wrong_with(files: ChangedFiles, file: Difference) -> str:
    """Say why this one file is not source, or nothing if it may be."""
    size, path = files.size(file), PurePosixPath(file.path)
    is_large = size > (LARGE_ASSET if _ASSET.search(file.path) else LARGE)
    if is_large and size > 2 * files.largest_in_base(path.suffix or path.name):
        return f"{size / 1e6:,.0f} MB"
    if file.old.exists or is_test_file(file.path):
        return ""
    if _DUMP.search(file.path):
        with files.open_new(file) as content:
            return "a dump" if b"\0" in content.read(8000) else ""
    if (leftover := _LEFTOVER.search(file.path)) and not any(
        each.endswith(leftover[0]) for each in files.paths_in_base
    ):
        return "left by a tool"
    return "compiled" if _is_compiled(files, file) else ""


def _is_compiled(files: ChangedFiles, file: Difference) -> bool:
    """Return whether a new file is what a compiler leaves, in a project that is not known to keep such files."""
    suffix = PurePosixPath(file.path).suffix
    if suffix not in _SUFFIXES_OF_PROGRAMS or _VENDORED.search(file.path):
        return False
    with files.open_new(file) as content:
        is_program = content.read(4) in _STARTS_OF_PROGRAMS
    return is_program and not (suffix and any(each.endswith(suffix) for each in files.paths_in_base))


def _not_renamed(files: ChangedFiles, added: list[str]) -> list[str]:
    """Leave out each new file that has the name of a deleted one, as when sources are moved or ported, and edited."""
    deleted = Counter(PurePosixPath(each.path).stem for each in files.differences if not each.new.exists)
    new = []
    for path in added:
        deleted[stem := PurePosixPath(path).stem] -= 1
        if deleted[stem] < 0:
            new.append(path)
    return new


def _strays(files: ChangedFiles, added: list[str]) -> Iterator[str]:
    """Describe the new files that are unlike what the project keeps in their place, if there are hundreds."""
    if len(added) < MANY_FILES:
        return
    vendored = {path[: found.end()] for path in files.paths_in_base if (found := _VENDORED.search(path))}
    inside = tuple(f"{folder}/" for folder in vendored)
    usual = Counter(map(_place_and_type, files.paths_in_base))
    strays = Counter[str]()
    new = Counter(_place_and_type(path) for path in added if not path.startswith(inside))
    for (place, suffix), count in new.items():
        had = usual[place, suffix]
        if not (count <= 4 * had or (had and _ASSET.search(suffix))):
            strays[place] += count
    if strays.total() >= MANY_FILES:
        places = [f"{place}/" if place else "the top folder" for place, _ in strays.most_common()]
        yield f"{strays.total():,} new files in {listed(places, 3)}"


def _place_and_type(path: str) -> tuple[str, str]:
    top, is_in_a_folder, _ = path.partition("/")
    return top if is_in_a_folder else "", PurePosixPath(path).suffix
