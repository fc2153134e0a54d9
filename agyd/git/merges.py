"""Whether the commits of a worker's branch have reached another, by a merge, a rebase or a squash."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from agyd.git.runner import ANONYMOUS, Git

_COMPARED = 8  # Comparing patches is dear, so only this many of the likeliest branches are tried.
_RECENT = 100  # How many commits of each side are looked through for a copy.


class MergeStatus(NamedTuple):
    unmerged: int = 0
    into: str | None = None  # Where the commits went, if there were any and all of them did.


def destinations(repository: Git, own: Collection[str], current: str | None) -> list[str]:
    """List the refs in which work counts as merged, likeliest first.

    A pushed copy of one of the `own` branches is not one. Nor is another worker's branch, unless it is `current`, the
    one checked out where this worker was launched.
    """
    found = []
    for ref in repository(
        "for-each-ref",
        "--sort=-committerdate",
        "--format=%(if)%(symref)%(then)%(else)%(refname)%(end)",
        "refs/heads",
        "refs/remotes",
    ).split():
        branch = ref.split("/", 2 if ref.startswith("refs/heads/") else 3)[-1]
        if branch not in own and (branch == current or not branch.startswith("agyd/")):
            found.append((ref != f"refs/heads/{current}", branch not in (current, "main", "master"), ref))
    return [ref for *_, ref in sorted(found, key=lambda each: each[:2])]


def status_of(repository: Git, tip: str, base: str | None, refs: list[str]) -> MergeStatus:
    """Say whether the commits from `base` to `tip` have reached any of `refs`, each of which may be a bare commit."""
    start = [base] if base else []
    if not repository.commits([tip], start, "--ignore-missing", "--max-count=1"):
        return MergeStatus()
    if unmerged := repository.commits([tip], [*start, *refs], "--ignore-missing"):
        into = next((ref for ref in refs[:_COMPARED] if has_changes_of(repository, ref, tip)), None)
        if into is None:
            return MergeStatus(len(unmerged))
    else:
        holders = set(repository("for-each-ref", "--format=%(refname)", "--contains", tip).split())
        into = next((ref for ref in refs if ref in holders), None)
    return MergeStatus(into=into and into.split("/", 2)[-1])


def has_changes_of(repository: Git, ref: str, tip: str) -> bool:
    """Return whether `ref` has a rebase or a squash of the commits that lead up to `tip`."""
    fork = repository.maybe("merge-base", ref, tip)
    if fork is None or fork == repository.commit(ref):
        return False
    if (copied := latest_copied(repository, ref, tip)) == repository.commit(tip):
        return True
    if copied:
        ref, fork = as_merged(repository, ref, copied), copied
    if repository.maybe("merge-tree", "--write-tree", ref, tip) == repository("rev-parse", f"{ref}^{{tree}}"):
        return True  # Merging would change nothing.
    # The same lines may have changed again since, so look for the patches: one by one, then as a whole.
    if not repository.commits([], [], "--cherry-pick", "--right-only", f"{ref}...{tip}"):
        return True
    anonymous = repository.configured(*ANONYMOUS)
    squashed = anonymous("commit-tree", "--no-gpg-sign", "-p", fork, "-m", "Squashed", f"{tip}^{{tree}}")
    return repository("cherry", ref, squashed).startswith("-")


def latest_copied(repository: Git, ref: str, tip: str) -> str | None:
    """Return the latest commit up to `tip` of which `ref` has a copy: one with the same files, or the same changes.

    Git knows nothing of such a copy, so its merge would put back whatever the commits after that one have taken out.
    """
    ours, theirs = _recent_trees(repository, tip, ref), _recent_trees(repository, ref, tip)
    if not (ours and theirs and (fork := repository.maybe("merge-base", ref, tip))):
        return None
    squashed = _changes(repository, (f"{commit} {fork}" for commit in ours))
    copies = {*theirs.values(), *_changes(repository, theirs).values()}
    return next((commit for commit, tree in ours.items() if tree in copies or squashed.get(commit) in copies), None)


def as_merged(repository: Git, ref: str, copied: str) -> str:
    """Return a commit with the files of `ref`, as it would be if it had got `copied` by a true merge."""
    anonymous = repository.configured(*ANONYMOUS)
    return anonymous("commit-tree", "--no-gpg-sign", "-p", ref, "-p", copied, "-m", "Merged", f"{ref}^{{tree}}")


def _recent_trees(repository: Git, tip: str, without: str) -> dict[str, str]:
    """Map each commit that leads to `tip` and not to the other, newest first, to its tree."""
    words = repository.commits([tip], [without], "--first-parent", f"--max-count={_RECENT}", "--format=%T")
    return dict(zip(words[1::3], words[2::3], strict=True))


def _changes(repository: Git, lines: Iterable[str]) -> dict[str, str]:
    """Map each commit that changes anything to a listing of that. A line has a commit, and may give it a parent."""
    listing = repository("diff-tree", "--stdin", "-r", "--no-renames", input="".join(f"{line}\n" for line in lines))
    _, *parts = re.split(r"^([0-9a-f]+)$", listing, flags=re.MULTILINE)
    return {commit: changes.strip() for commit, changes in zip(parts[::2], parts[1::2], strict=True)}
