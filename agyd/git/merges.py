"""Whether the commits of a worker's branch have reached another, by a merge, a rebase or a squash."""

from collections.abc import Collection
from typing import NamedTuple

from agyd.git.runner import ANONYMOUS, Git

_COMPARED = 8  # Comparing patches is dear, so only this many of the likeliest branches are tried.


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
    if repository.maybe("merge-tree", "--write-tree", ref, tip) == repository("rev-parse", f"{ref}^{{tree}}"):
        return True  # Merging would change nothing.
    # The same lines may have changed again since, so look for the files, and for the patches: one by one, then whole.
    if repository("rev-parse", f"{tip}^{{tree}}") in repository.commits([ref], [tip], "--format=%T"):
        return True
    if not repository.commits([], [], "--cherry-pick", "--right-only", f"{ref}...{tip}"):
        return True
    anonymous = repository.configured(*ANONYMOUS)
    squashed = anonymous("commit-tree", "--no-gpg-sign", "-p", fork, "-m", "Squashed", f"{tip}^{{tree}}")
    return repository("cherry", ref, squashed).startswith("-")
