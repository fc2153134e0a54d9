"""The worktree of a board's task: committing its author's files, and merging in what has landed.

Everything here raises `GitError`, and is safe to repeat after a kill.
"""

import contextlib
import dataclasses
import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePath

from msgspec.structs import replace

from agyd.git import byproducts, index, obstacles, set_up_files
from agyd.git.checkouts import MERGE, Checkout, run_merge
from agyd.git.clones import Clone, delete_folder
from agyd.git.index import Difference, Entry
from agyd.git.records import Merging, SetUpFiles
from agyd.git.runner import GitError, WorkerGit, readable

_BYTECODE = "__pycache__"  # The one common cache that does not tell git to ignore it.
_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


class TaskWorktree(Checkout):
    """The clone in which one task's author works. The folder's name is the task's id."""

    @property
    def _task(self) -> str:
        return Path(self.path).name

    def _resume(self) -> Clone:
        """Return the clone, having finished or undone whatever agyd was cut short in."""
        clone = self._open()
        clone.take_up()
        record = clone.record
        if record.merging:
            _undo_merge(clone, record.merging)
        if record.set_up and record.set_up.authors is not None:
            _record_set_up(clone, record.set_up)
        elif record.baseline.stamps and not record.set_up:  # 0.2.0 recorded only the stamps.
            authors = [each.path for each in clone.uncommitted_files()]
            _record_set_up(clone, SetUpFiles(clone.git("rev-parse", "HEAD"), authors=authors))
        return clone

    def start_from(self, commit: str) -> None:
        """Make the worktree afresh from the task's kept work, or else from this commit of the board's branch."""
        if kept := self._repository.kept(self._task):
            self.replace_with(kept)
            return
        self._repository.set_base(self._task, commit)
        if not self._open().reuse_for(commit):  # One may have been made ahead of time, for the agent to start in.
            self.replace_with(commit)

    def remove(self) -> None:
        """Delete the worktree, with whatever it holds. Work that was collected stays under its ref."""
        super().remove()
        if self._repository.kept(self._task) is None:
            self._repository.delete_task_refs(self._task)

    def begin_set_up(self) -> None:
        """Commit the author's files. Whatever changes from now until the next call here is the set-up's doing."""
        clone = self._resume()
        work = _commit(clone, is_agyds_merge=False)
        authors = [each.path for each in clone.uncommitted_files()]
        record = clone.record
        clone.save(replace(record, set_up=replace(record.set_up or SetUpFiles(work), commit=work, authors=authors)))

    def end_set_up(self) -> None:
        """Record what the set-up has done, so that none of it is committed."""
        self._resume()

    def collect(self) -> str:
        """Commit all that the author has left, ending any merge, and fetch that commit into the task's work ref."""
        clone = self._resume()
        work = _commit(clone, is_agyds_merge=False)
        clone.export([f"+{work}:{self._repository.work_ref(self._task)}"])
        return work

    def preview(self) -> str:
        """Return a commit of what `collect` would take now, and change nothing that the author can see.

        The same files give the same commit. It is fetched into the user's repository, where it has no ref.
        """
        clone = self._open()
        found = index.status(clone.git)
        with _draft_index(clone, f"agyd-index-{secrets.token_hex(4)}") as git:
            tree = _write_tree(git, found, clone.record.set_up, is_agyds_merge=False)
        undated = dataclasses.replace(clone.git, env={**clone.git.env, **_FIXED_DATES})
        work = found.head
        if tree != clone.git("rev-parse", "HEAD^{tree}"):
            work = undated("commit-tree", "--no-gpg-sign", tree, f"-p{work}", input="Work in progress\n")
        if not self._repository.git().commit(work):
            clone.export([work])
        return work

    def obstacle(self, parent: str, commit: str) -> obstacles.Obstacle | None:
        """Return what the author has left half done, so that `commit` would land without it."""
        return obstacles.in_authors_clone(self._open(), parent, commit) if self.exists() else None

    def catch_up(self, tip: str) -> list[str] | None:
        """Merge in the board's branch. Return the paths in conflict, or None if the worktree had all of it."""
        work = self.collect()
        successor = self._repository.as_successor(tip, self._task)
        self._repository.set_base(self._task, successor)
        return self._merge(work, successor)

    def _merge(self, work: str, incoming: str) -> list[str] | None:
        if self._repository.contains(incoming, work):
            return None
        clone = self._open()
        if unresolved := index.status(clone.git).unmerged:  # git begins no merge until these are resolved.
            return list(map(readable, unresolved))
        clone.share_refs(incoming)
        clone.source.download_files_of(incoming)
        arriving = index.differences(clone.git, "diff-tree", self._repository.base_of(work, incoming), incoming)
        differing = index.differences(clone.git, "diff-tree", work, incoming)
        added = [path for path in differing.keys() & arriving.keys() if not differing[path].old.exists]
        _check_nothing_is_overwritten(clone, added)
        with _merging(clone, work, differing):
            _clear_set_up_away(clone)
            barring = index.falsely_modified(clone.git, index.status(clone.git)).keys() & arriving.keys()
            if barring:
                index.stage_files(clone.git, barring)
                _commit(clone, is_agyds_merge=True)
            conflicts = run_merge(clone.git, *MERGE, *["-Xrenormalize"] * bool(barring), incoming)
            _follow_submodules(clone, arriving)
            merged = _commit(clone, is_agyds_merge=True)
        clone.export([f"+{merged}:{self._repository.work_ref(self._task)}"])
        return list(map(readable, conflicts))

    def follow(self, work: str, sent: str) -> None:
        """Take what another host has made of `sent`, even if its author rewrote that. Edits made here are merged."""
        if (here := self.collect()) != sent:
            self._merge(here, work)
            return
        clone = self._open()
        clone.share_refs(work)
        unmerged = index.status(clone.git).unmerged
        differing = index.differences(clone.git, "diff-tree", sent, work)
        with _merging(clone, sent, differing):
            clone.git("reset", "--quiet", "--hard", work)
            _follow_submodules(clone, differing)
            index.mark_unmerged(clone.git, unmerged)  # The next commit finds which of them the author has changed.
        self._repository.keep(self._task, work)

    def retire(self, landed: str | None, tip: str, made_by_gate: Collection[str]) -> list[str]:
        """Remove the worktree if all of it has landed or can be made again. Otherwise name what has not."""
        repository, unlanded = self._repository, []
        if self.exists():
            clone = self._resume()
            head = clone.git("rev-parse", "--verify", "HEAD")
            unlanded = [*_files_of_its_own(clone, head, made_by_gate), *_commits_of_its_own(clone, head)]
            if head != landed:  # Its author may have committed since it was last collected.
                clone.export([f"+{head}:{repository.work_ref(self._task)}"])
        else:
            head = repository.kept(self._task) or tip
        if head != landed and not repository.contains(head, tip):
            unlanded.insert(0, f"commit {head[:10]}")
        if not unlanded:
            self._open().remove()
            repository.delete_task_refs(self._task)
        return unlanded


@contextlib.contextmanager
def _draft_index(clone: Clone, name: str = "agyd-index") -> Iterator[WorkerGit]:
    """Yield a git that works on a copy of the clone's index, so that a kill leaves the real one as it was."""
    draft = clone.git_dir / name
    for leftover in (name, f"{name}.lock"):
        (clone.git_dir / leftover).unlink(missing_ok=True)
    if (clone.git_dir / "index").exists():
        shutil.copy2(clone.git_dir / "index", draft)  # With its time, by which git knows whose sizes to trust.
    try:
        yield dataclasses.replace(clone.git, index=draft)
    finally:
        draft.unlink(missing_ok=True)


def _remove_locks(clone: Clone) -> None:
    """Remove those that a killed git leaves."""
    for lock in ("index.lock", "HEAD.lock"):
        (clone.git_dir / lock).unlink(missing_ok=True)


def _commit(clone: Clone, *, is_agyds_merge: bool) -> str:
    """Commit what is on disk, and return HEAD.

    A path in conflict is committed as it is, but stays unmerged in the index until the author changes or adds it.
    """
    _remove_locks(clone)
    found, record, merge_head = index.status(clone.git), clone.record, clone.git_dir / "MERGE_HEAD"
    merging = merge_head.read_text().split() if merge_head.exists() else []
    if found.is_clean and not merging and not record.set_up:
        return found.head
    with _draft_index(clone) as git:
        work, tree = found.head, _write_tree(git, found, record.set_up, is_agyds_merge=is_agyds_merge)
        if merging or tree != git("rev-parse", "HEAD^{tree}"):
            parents = (f"-p{each}" for each in (found.head, *merging))
            work = git("commit-tree", "--no-gpg-sign", tree, *parents, input="Work in progress\n")
        blobs = index.blobs(git, found.unmerged)
        if is_agyds_merge:
            clone.save(record := replace(record, conflicts=blobs))
        untouched = [path for path, blob in blobs.items() if blob == record.conflicts.get(path)]
        index.mark_unmerged(git, {path: found.unmerged[path] for path in untouched})
        if work != found.head:
            git("update-ref", "--no-deref", "HEAD", work)  # The author may have switched to a branch.
        if git.index and git.index.exists():
            git.index.replace(clone.git_dir / "index")
    if merging:
        clone.git("merge", "--quit")
    return work


def _write_tree(git: WorkerGit, found: index.Status, set_up: SetUpFiles | None, *, is_agyds_merge: bool) -> str:
    """Put what is on disk in a draft index, less what is not the author's doing, and return its tree."""
    git("add", "--sparse", "--update" if is_agyds_merge else "--all")
    corrections = index.falsely_modified(git, found) | _without_bytecode(found, is_agyds_merge)
    if set_up and not is_agyds_merge:
        corrections |= set_up_files.corrections(git, set_up)
    index.set_entries(git, corrections)
    return git("write-tree")


def _without_bytecode(found: index.Status, is_agyds_merge: bool) -> dict[str, Entry]:
    """Return the entries that leave Python's bytecode as HEAD has it."""
    absent = index.no_file(found.head)
    changed = () if is_agyds_merge else found.committed.items()
    return {path: entry or absent for path, entry in changed if _BYTECODE in PurePath(path).parts[:-1]}


def _record_set_up(clone: Clone, begun: SetUpFiles) -> None:
    """Note all that has changed since the set-up began, whether or not it ran to its end."""
    _remove_locks(clone)
    with _draft_index(clone) as git:
        git("add", "--sparse", "--all")
        changes = index.differences(git, "diff-index", "--cached", begun.commit)
    clone.record_baseline(authors=begun.authors or ())
    record = clone.record
    authors = set(begun.authors or ()).difference(begun.blobs)
    blobs = {path: change.new.blob for path, change in changes.items() if path not in authors}
    ignored = sorted({*begun.ignored, *record.baseline.stamps} - blobs.keys())
    clone.save(replace(record, set_up=SetUpFiles(begun.commit, blobs, ignored)))


def _clear_set_up_away(clone: Clone) -> None:
    """Undo the set-up's changes to files that git does not ignore, since they could bar a merge.

    A file that it made and the author edited stays, as no commit holds those edits.
    """
    if not ((set_up := clone.record.set_up) and set_up.blobs):
        return
    tracked = {path for path, blob in index.blobs(clone.git, set_up.blobs).items() if blob}
    edited = {each.path for each in clone.uncommitted_files()}
    for path in set_up.blobs.keys() - tracked - edited:
        if not (file := clone.path / path).is_dir() or file.is_symlink():
            file.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                os.removedirs(file.parent)
    index.write_files(clone.git, tracked)


def _check_nothing_is_overwritten(clone: Clone, added: Collection[str]) -> None:
    """Raise if a merge that adds these paths would replace a file that the author wrote and git ignores."""
    folders = {str(folder) for path in added for folder in PurePath(path).parents}
    in_the_way = [path for path in added if os.path.lexists(clone.path / path)]
    in_the_way += [path for path in folders if (clone.path / path).is_file()]
    for own in clone.uncommitted_files() if in_the_way else ():
        if own.ignored and (lost := [path for path in in_the_way if _overlap(own.path, path)]):
            raise GitError(
                f"what has landed would overwrite {readable(lost[0])}, which git ignores in this worktree. "
                "Move or delete it there"
            )


def _overlap(one: str, other: str) -> bool:
    return PurePath(one).is_relative_to(other) or PurePath(other).is_relative_to(one)


@contextlib.contextmanager
def _merging(clone: Clone, work: str, differing: Mapping[str, Difference]) -> Iterator[None]:
    """Undo the block unless it ends, so that half of a merge never passes for the author's change."""
    # A file that is there already, and that no commit holds, is not the merge's to clear away.
    paths = [path for path, change in differing.items() if change.old.exists or not os.path.lexists(clone.path / path)]
    merging = Merging(work, paths)
    clone.save(replace(clone.record, merging=merging))
    try:
        yield
    except BaseException:
        with contextlib.suppress(GitError, OSError):  # It is tried again before the worktree is next used.
            _undo_merge(clone, merging)
        raise
    record = clone.record
    if set_up := record.set_up:
        tracked = index.blobs(clone.git, set_up.blobs)
        blobs = {path: blob for path, blob in set_up.blobs.items() if not tracked[path]}
        set_up = SetUpFiles(clone.git("rev-parse", "HEAD"), blobs, set_up.ignored)
    clone.save(replace(record, merging=None, set_up=set_up))


def _undo_merge(clone: Clone, merging: Merging) -> None:
    _remove_locks(clone)
    for path in merging.paths:
        if (file := clone.path / path).is_file() or file.is_symlink():
            file.unlink()
    clone.git("reset", "--quiet", merging.work)
    # The rest can hang in a filter again, but overwrites nothing that a person edits before the next try.
    clone.save(replace(clone.record, merging=Merging(merging.work, [])))
    index.write_files(clone.git, clone.git.fields("ls-files", "--deleted"))
    clone.update_submodules()
    clone.save(replace(clone.record, merging=None))


def _follow_submodules(clone: Clone, arriving: Mapping[str, Difference]) -> None:
    """Move and remove submodules as a merge has. git does not, and the next commit would put them back as they were."""
    moved = [path for path, change in arriving.items() if index.SUBMODULE in (change.old.mode, change.new.mode)]
    if not moved:
        return
    has_own_commits = bool(clone.unpushed_in_submodules())
    for path in set(moved) - clone.git.submodules().keys():
        if (clone.path / path / ".git").exists():
            if clone.git.at(clone.path / path)("status", "--porcelain", "--ignored"):
                raise GitError(f"the submodule {readable(path)} was removed, but has files of its own in this worktree")
            delete_folder(clone.path / path, clone.git)
    clone.update_submodules()
    if not has_own_commits:
        clone.record_submodule_commits()


def _files_of_its_own(clone: Clone, head: str, made_by_gate: Collection[str]) -> list[str]:
    """List the uncommitted paths that cannot be made again."""
    from_set_up = clone.record.baseline.stamps

    def is_byproduct(path: str) -> bool:
        is_edited = path in from_set_up and not path.endswith("/")
        return not is_edited and byproducts.explain(made_by_gate, clone.path, path)

    paths = [each.path for each in clone.uncommitted_files() if not (each.ignored and is_byproduct(each.path))]
    if paths:
        staged = index.differences(clone.git, "diff-index", "--cached", head)
        tree = (line.partition("\t") for line in clone.git.fields("ls-tree", "-r", head))
        committed = {path: Entry(*facts.split()[::2]) for facts, _, path in tree if path not in staged}
        same = {path for path in committed.keys() & paths if index.is_on_disk(clone.path / path, committed[path])}
        paths = [path for path in paths if path not in same]
    return list(map(readable, paths))


def _commits_of_its_own(clone: Clone, head: str) -> Iterator[str]:
    """Name the author's stash, and each branch and submodule with commits that are not in `head`."""
    own = clone.own_refs()
    if "refs/stash" in own:
        yield "a stash"
    known = [head, *clone.record.refs.values()]
    for name, tip in own.items():
        if name.startswith("refs/heads/") and clone.git.commits([tip], known, "--ignore-missing", "--max-count=1"):
            yield f"the branch {readable(name.removeprefix('refs/heads/'))}"
    yield from (f"commits in {name}" for name in clone.unpushed_in_submodules())
