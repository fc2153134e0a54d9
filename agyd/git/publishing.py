"""Choosing the remote that is the user's forge, and pushing a board's branch to it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from agyd.git import bases
from agyd.git.bases import BaseBranch
from agyd.git.runner import Git, GitError
from agyd.git.source import ONLY_OBJECTS
from agyd.protocol.errors import BadInput
from agyd.text import listed, one_line

_SECONDS_TO_ANSWER = 60
_TOKEN_VARIABLE = "AGYD_FORGE_TOKEN"
_HELPER = f'!f() {{ test "$1" != get || printf "username=x-access-token\\npassword=%s\\n" "${_TOKEN_VARIABLE}"; }}; f'


def remote_of_checkout(git: Git) -> str:
    """Return the remote that the checked-out branch tracks, or else the repository's usual one."""
    upstream = upstream_of(git, bases.checked_out(git))
    return upstream.remote if upstream and upstream.remote else usual_remote(git)


def usual_remote(git: Git) -> str:
    """Return `origin`, or the only remote that there is."""
    try:
        remotes = git("remote").splitlines()
    except GitError as error:
        raise BadInput(f"git cannot read {git.folder} ({one_line(str(error))}). Run this in a repository.") from None
    if "origin" in remotes or len(remotes) == 1:
        return "origin" if "origin" in remotes else remotes[0]
    if remotes:
        raise BadInput(f"the forge could be any of {listed(remotes)}. Choose with `git branch --set-upstream-to`.")
    raise BadInput("this repository has no remote, so it is on no forge. Add one with `git remote add origin URL`.")


def upstream_of(git: Git, branch: BaseBranch | None) -> BaseBranch | None:
    """Return the branch itself if it is a remote's, and otherwise the remote's branch that it tracks, if any."""
    if branch is None or branch.remote:
        return branch
    remote, ref = (git.maybe("config", f"branch.{branch.branch}.{key}") for key in ("remote", "merge"))
    return BaseBranch(ref.removeprefix("refs/heads/"), remote) if ref and remote and remote != "." else None


def url_of(git: Git, remote: str) -> str:
    """Return the address that the remote is fetched from. It may have a password in it, so never show it."""
    return git.maybe("remote", "get-url", "--", remote) or remote


def signed_in(git: Git, server: str, token: str) -> Git:
    """Return a git that gives this token to that server over HTTP, and to no other. Over SSH it uses the user's keys.

    The user's own helpers are switched off for that server, since one of them might store the token.
    """
    helper = f"credential.{re.sub(r'(?<=[^/:])/.*', '', server)}.helper"
    git = bases.unattended(replace(git, env={**git.env, _TOKEN_VARIABLE: token}))
    return git.configured(f"{helper}=", f"{helper}={_HELPER}")


@dataclass(frozen=True)
class Remote:
    """One remote of the user's repository."""

    git: Git
    name: str

    def commit_of(self, ref: str) -> str | None:
        """Ask where a ref is. It is None if there is no such ref."""
        listing = replace(self.git, timeout=_SECONDS_TO_ANSWER)("ls-remote", "--", self.name, ref)
        return {name: commit for commit, name in (line.split("\t") for line in listing.splitlines())}.get(ref)

    def fetch(self, ref: str) -> str | None:
        """Return where a ref is, and get that commit unless it is here. No ref is written."""
        if (commit := self.commit_of(ref)) and self.git.commit(commit) is None:
            self.git("fetch", *ONLY_OBJECTS, "--no-prune", "--refmap=", "--", self.name, ref)
        return commit

    def lacks(self, tip: str, published: Collection[str]) -> list[str]:
        """List the commits of `tip` that it is not known to have, apart from merges."""
        tracked = self.git("for-each-ref", "--format=%(objectname)", f"refs/remotes/{self.name}/").split()
        return self.git.commits([tip], [*published, *tracked], "--no-merges", "--ignore-missing")

    def push(self, commit: str, ref: str, *, replacing: str | None) -> None:
        """Push one commit to one branch. Nothing is lost there but `replacing`, and only if the branch is still at it.

        The user's pre-push hook runs, since it may guard their secrets, and Git LFS uploads its files from there.
        """
        lease = [f"--force-with-lease={ref}:{replacing}"] if replacing else []
        only_this = ("--quiet", "--no-follow-tags", "--recurse-submodules=no")
        git = self.git.configured(f"remote.{self.name}.mirror=false")
        git("push", *only_this, *lease, "--", self.name, f"{commit}:{ref}")
