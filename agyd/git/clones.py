"""A worker's folder: a private clone that borrows the objects of the user's repository.

The clone has its own settings, refs, stash and hooks. Each commit that it is given is pinned in the user's repository,
so that their `git gc` cannot take it. Each of its submodules is a clone of the same kind.
"""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path, PurePath

from msgspec import structs

from agyd.git import inheritance, linked_worktrees, planted_programs, records, unsaved
from agyd.git.records import CloneRecord
from agyd.git.runner import PATIENCE, GitError, GitRefused, WorkerGit
from agyd.git.source import Source
from agyd.system import programs

log = logging.getLogger(__name__)

_CHECKOUT = ("checkout", "--quiet", "--no-recurse-submodules")


class Clone:
    """One clone, whether or not it exists yet. Every method raises `GitError`, and is safe to repeat after a kill."""

    def __init__(self, git: WorkerGit, source: Source, *, may_push: bool) -> None:
        self.path = Path(git.folder)
        # The ceiling keeps git out of a repository further up, should the clone have lost its `.git`.
        self.git = replace(git, env={**git.env, "GIT_CEILING_DIRECTORIES": str(self.path.parent)})
        self.source = source
        self.label = label_of(self.path)
        self._may_push = may_push

    @property
    def git_dir(self) -> Path:
        return linked_worktrees.git_dir_of(self.path, self.source.git_dir) or self.path / ".git"

    @property
    def is_linked(self) -> bool:
        """Whether it is no clone, but a linked worktree that an earlier release made."""
        return self.git_dir != self.path / ".git"

    @property
    def record(self) -> CloneRecord:
        if not records.is_clone(self.path) and self.is_linked:
            return CloneRecord(baseline=linked_worktrees.baseline_in(self.git_dir))
        return records.load(self.path)

    def save(self, record: CloneRecord) -> None:
        records.save(self.path, record)

    def create(self, commit: str, branch: str | None = None) -> None:
        """Make a new clone of that commit, in place of whatever the folder holds.

        The folder itself stays, so that an agent which was started in it can go on there.
        """
        self.path.mkdir(exist_ok=True)
        self._let_go(is_made_again=True)
        _empty(self.path, self.git)
        self._start(self.git, self.path / ".git", self.source, commit)
        self._check_out(self.git, self.source, commit, "--force", *(("-B", branch) if branch else ("--detach",)))
        if self.update_submodules():
            self.record_submodule_commits()

    def reuse_for(self, commit: str) -> bool:
        """Switch a clone in which nothing has run to a commit that the caller keeps a ref to, if that is enough."""
        gitmodules = self.path / ".gitmodules"
        is_whole = records.is_clone(self.path) and (self.path / ".git/index").exists()
        if not is_whole or self.record.set_up or gitmodules.exists():
            return False
        try:
            self._check_out(self.git, self.source, commit, "--force", "--detach")
            self.git("clean", "-ffdxq")
        except GitRefused:
            return False
        return not gitmodules.exists()

    def _start(self, git: WorkerGit, git_dir: Path, source: Source, commit: str) -> None:
        """Make the git folder of the clone or of one of its submodules."""
        refs, record = source.refs(), self.record
        if source is self.source:
            lead = records.load(source.checkout)  # The checkout may itself be a worker's clone.
            checkout, may_push = lead.checkout or str(source.checkout), self._may_push and lead.may_push
            given = {name: ref.target for name, ref in refs.items()}
            record = structs.replace(record, checkout=checkout, may_push=may_push, refs=given)
        is_first = str(source.git_dir) not in record.lenders
        self.save(structs.replace(record, lenders=[*record.lenders, str(source.git_dir)]))
        source.pin(self.label, [commit, *(ref.commit for ref in refs.values())], is_first=is_first)

        # No branch of the user's may be the first HEAD, or the first checkout would pass for a switch from it.
        options = ["--quiet", "--template=", f"--initial-branch={self.label}"]
        options.append(f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
        if git_dir != Path(git.folder, ".git"):
            git_dir.parent.mkdir(parents=True, exist_ok=True)
            options.append(f"--separate-git-dir={git_dir}")
        replace(git, env={**git.env, "GIT_DEFAULT_REF_FORMAT": "files"})("init", *options)
        inheritance.borrow_objects(source, git_dir)
        inheritance.copy_settings(source, git_dir, may_push=record.may_push)
        inheritance.copy_refs(source, refs, git_dir)
        inheritance.copy_tag_objects(refs, git, git_dir)

    def _check_out(self, git: WorkerGit, source: Source, commit: str, *options: str) -> None:
        source.download_files_of(commit)
        try:
            git(*_CHECKOUT, *options, commit)
        except GitRefused:
            if not (source.sparse_patterns and source.download_lfs_files_of(commit)):
                raise
            git(*_CHECKOUT, *options, commit)

    def take_up(self) -> None:
        """If this is a linked worktree that an earlier release made, turn it into a clone with all that it holds."""
        if self.is_linked and (self.path / ".git").is_file():
            old, head = self.git_dir, self.git.commit("HEAD")
            if head is None:
                raise GitError(f"{self.path} has no commit checked out")
            draft = linked_worktrees.draft_of(self.path)
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            # Git is run as the user's own, since nobody has been in the draft.
            maker = WorkerGit(str(draft), self.git.env, self.git.options, self.git.umask)
            self._start(maker, draft / ".git", self.source, head)
            linked_worktrees.copy_state(old, draft / ".git", self.source.git)
            (self.path / ".git").unlink()
        linked_worktrees.finish_taking_up(self.path, self.source.git_dir)

    def share_refs(self, *commits: str) -> None:
        """Give the clone these commits, and the branches and tags that the user has made or moved since it was made.

        A branch that the worker has moved, or has checked out, is left alone.
        """
        record = self.record
        news = {name: ref for name, ref in self.source.refs().items() if ref.target != record.refs.get(name)}
        if news:
            now, checked_out = self.refs(), self.git.maybe("symbolic-ref", "--quiet", "HEAD")
            news = {name: ref for name, ref in news.items() if now.get(name) == record.refs.get(name)}
            news.pop(checked_out or "", None)
        if pinned := [*commits, *(ref.commit for ref in news.values())]:
            self.source.pin(self.label, pinned)
        if not news:
            return
        inheritance.copy_tag_objects(news, self.git, self.git_dir)
        updates = "".join(f"update {name} {ref.target}\n" for name, ref in news.items())
        try:
            self.git("update-ref", "--stdin", input=updates)
        except GitRefused as error:  # As when the worker has a branch `a`, and the user has made `a/b`.
            log.warning("the branches in %s are out of date: %s", self.path, error)
        else:
            self.save(structs.replace(record, refs=record.refs | {name: ref.target for name, ref in news.items()}))

    def refs(self) -> dict[str, str]:
        listing = self.git.read("for-each-ref", "--format=%(refname) %(objectname)")
        return {os.fsdecode(name): target.decode() for name, target in map(bytes.split, listing.splitlines())}

    def own_refs(self) -> dict[str, str]:
        """Return the refs that were made or moved in the clone, its stash among them."""
        given = self.record.refs
        return {name: target for name, target in self.refs().items() if target != given.get(name)}

    def export(self, refspecs: Iterable[str]) -> None:
        """Fetch from the clone into the user's repository. A bare commit brings objects, and makes no ref."""
        # What a confined git starts is confined already, and macOS allows no second layer.
        is_confined = isinstance(self.source.git, WorkerGit)
        self.source.fetch(self.path, "git upload-pack" if is_confined else self.git.upload_pack(), refspecs)

    def update_submodules(self) -> bool:
        """Check out the commit that the index names in each submodule. Return whether there may be any."""
        return self._update_submodules(self.git, self.git_dir, self.source)

    def _update_submodules(self, git: WorkerGit, git_dir: Path, source: Source) -> bool:
        if not (Path(git.folder, ".gitmodules").exists() and (commits := git.submodules())):
            return False
        for name, path in declared_submodules(git).items():
            inner, inner_dir = git.at(Path(git.folder, path)), git_dir / "modules" / name
            if path not in commits or not os.path.isdir(inner.folder):  # A sparse checkout leaves it out.
                continue
            lender, commit = source.submodule(name, path), commits[path]
            is_there = Path(inner.folder, ".git").exists()
            can_borrow = not is_there or (inner_dir / "objects/info/alternates").exists()
            if is_there and inner.commit("HEAD") == commit:
                pass
            elif lender and can_borrow and lender.obtain(commit):
                if is_there:
                    lender.pin(self.label, [commit])
                else:
                    git("submodule", "--quiet", "init", "--", f":(literal){path}")
                    self._start(inner, inner_dir, lender, commit)
                self._check_out(inner, lender, commit, "--detach")
            else:
                _fetch_submodule(git, name, path, is_needed=is_there or lender is not None)
            if lender:
                self._update_submodules(inner, inner_dir, lender)
        return True

    def record_baseline(self, authors: Collection[str] = ()) -> None:
        """Note that what the clone holds now is nobody's work, except at the paths in `authors`."""
        stamps = {path: stamp for path, stamp in unsaved.stamps(self.git, self.git_dir).items() if path not in authors}
        record = self.record
        baseline = records.Baseline(stamps, record.baseline.commits)
        settings = planted_programs.settings_in(self.git_dir, self.source)
        self.save(structs.replace(record, baseline=baseline, settings_after_set_up=settings))

    def make_safe_to_visit(self) -> None:
        """Set aside the hooks and settings by which a confined worker could have a person's git run its programs."""
        if self.git.confinement and not self.is_linked:
            planted_programs.set_aside(self.git_dir, self.source, self.record.settings_after_set_up)

    def record_submodule_commits(self) -> None:
        """Note that the commits which its submodules have now are nobody's work."""
        record = self.record
        commits = sorted({*record.baseline.commits, *unsaved.submodule_tips(self.git, self.git_dir)})
        self.save(structs.replace(record, baseline=records.Baseline(record.baseline.stamps, commits)))

    def uncommitted_files(self) -> list[unsaved.UncommittedFile]:
        """List the paths that no commit holds, less caches and what the baseline has."""
        return unsaved.files(self.git, self.git_dir, self.record.baseline)

    def unpushed_in_submodules(self) -> dict[str, int]:
        return unsaved.submodule_commits(self.git, self.git_dir, self.record.baseline)

    def remove(self) -> None:
        """Delete the clone, with whatever it holds."""
        aside = self.path.with_name(f"{self.path.name}.removing")
        delete_folder(aside, self.git)
        if self.path.exists():
            self.path.rename(aside)  # So that what a crash leaves of it does not pass for work.
        self._let_go()
        delete_folder(aside, self.git)

    def _let_go(self, *, is_made_again: bool = False) -> None:
        """Remove all that is kept about the clone outside its folder. A new clone's pin replaces the old one's."""
        for lender in {*map(Path, records.load(self.path).lenders), self.source.git_dir}:
            if not (is_made_again and lender == self.source.git_dir):
                self.source.unpin(self.label, lender)
        linked_worktrees.unregister(self.path, self.source.git_dir)
        records.file_of(self.path).unlink(missing_ok=True)


def label_of(path: Path) -> str:
    """Return the name by which a clone's pins, branch and programs are known."""
    return f"agyd-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"


def declared_submodules(git: WorkerGit) -> dict[str, str]:
    """Map the name of each submodule in `.gitmodules` to its path."""
    found = {}
    for entry in git.fields("config", "--list", "--file", ".gitmodules"):
        if declared := re.fullmatch(r"submodule\.(.+)\.path\n(.+)", entry):
            name, path = declared.groups()
            if name.startswith("/") or ".." in PurePath(name).parts:
                raise GitError(f"the submodule name {name!r} in .gitmodules leads out of the repository")
            found[name] = path
    return found


def _fetch_submodule(git: WorkerGit, name: str, path: str, *, is_needed: bool) -> None:
    """Have git fetch a submodule from its URL. One that the user does without may stay empty."""
    if git.maybe("config", "--bool", f"submodule.{name}.active") == "false":
        return
    try:
        git("submodule", "update", "--quiet", "--init", "--recursive", "--", f":(literal){path}")
    except GitError as error:
        if is_needed:
            raise
        log.warning("left the submodule %s in %s empty: %s", path, git.folder, error)


def _empty(folder: Path, git: WorkerGit) -> None:
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            delete_folder(entry, git)
        else:
            entry.unlink()


def delete_folder(folder: Path, git: WorkerGit) -> None:
    """Delete a folder if it is there, even one with read-only folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        programs.run_blocking(["chmod", "-R", "u+rwX", str(folder)], git.env, PATIENCE)
        shutil.rmtree(folder)
