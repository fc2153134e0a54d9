"""What a new clone takes over from the user's repository, so that git behaves there as it does in their checkout.

Everything is copied, so nothing that a worker changes goes back.
"""

import glob
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from agyd.core import git_settings
from agyd.git.runner import WorkerGit
from agyd.git.source import Ref, Source

_NO_PUSH = "agyd-board-workers-do-not-push://"
_NO_PUSH_FILE = Path(__file__).with_name("no-push.gitconfig")
# These describe the user's own folders, or would start a program that outlives the clone.
_NOT_INHERITED = re.compile(
    r"""core\.( repositoryformatversion | bare | worktree | filemode | ignorecase | symlinks | precomposeunicode
              | logallrefupdates | sharedrepository | fsmonitor )
      | (extensions | include | includeif | maintenance)\..* | lfs\.storage | remote\..+\.mirror""",
    re.VERBOSE,
)
_FOR_PUSHING = re.compile(r"remote\..+\.pushurl|url\..+\.pushinsteadof|credential\..*|http\.(.+\.)?extraheader")
_FILES = ("shallow", "info/exclude", "info/attributes")
_FOLDERS = ("hooks", "git-crypt", "crypt")  # The last two hold the keys of git-crypt and the scripts of transcrypt.


def copy_settings(source: Source, git_dir: Path, *, may_push: bool) -> None:
    """Add the source's settings to those that `git init` wrote, and copy the files that go with them."""
    settings = [(name, _absolute(name, value, source)) for name, value in source.settings]
    settings = [(name, value) for name, value in settings if not _NOT_INHERITED.fullmatch(name)]
    if promisor := source.promisor:
        settings.append((f"remote.{promisor}.promisor", "true"))
    if not may_push:
        settings = [(name, value) for name, value in settings if not _FOR_PUSHING.fullmatch(name)]
        settings += [(f"remote.{name}.pushurl", _NO_PUSH) for name in source.remotes]
        settings.append((f"url.{_NO_PUSH}.pushInsteadOf", ""))
    with (git_dir / "config").open("ab") as config:
        config.write(git_settings.as_file(settings))

    (git_dir / "info").mkdir(exist_ok=True)
    for name in _FILES:
        if (source.git_dir / name).is_file():
            shutil.copyfile(source.git_dir / name, git_dir / name)
    if source.sparse_patterns:
        shutil.copyfile(source.sparse_patterns, git_dir / "info/sparse-checkout")
    for name in _FOLDERS:
        if (source.git_dir / name).is_dir():
            shutil.copytree(source.git_dir / name, git_dir / name, True, shutil.ignore_patterns("*.sample"))


def _absolute(name: str, value: str, source: Source) -> str:
    """Return a setting's value, with the path of a remote no longer relative to the user's checkout."""
    if re.fullmatch(r"remote\..+\.(push)?url", name) and value.startswith(("./", "../")):
        return os.path.normpath(source.checkout / value)
    return value


def borrow_objects(source: Source, git_dir: Path) -> None:
    """Let the clone read the source's objects. Hard links would let a write in the clone corrupt them."""
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(source.git_dir / "objects") + b"\n")


def copy_refs(source: Source, refs: Mapping[str, Ref], git_dir: Path) -> None:
    """Give a new clone its refs in one file, which takes no longer for thousands than for one."""
    lines = "".join(f"{ref.target} {name}\n" for name, ref in refs.items())
    (git_dir / "packed-refs").write_bytes(os.fsencode(lines))
    for default_branch in source.git_dir.glob("refs/remotes/*/HEAD"):
        copy = git_dir / default_branch.relative_to(source.git_dir)
        copy.parent.mkdir(parents=True)
        shutil.copyfile(default_branch, copy)


def copy_tag_objects(refs: Mapping[str, Ref], clone: WorkerGit, git_dir: Path) -> None:
    """Copy annotated tags into the clone. A pin holds only commits, so the user's `gc` could take them."""
    if tags := "".join(f"{ref.target}\n" for ref in refs.values() if ref.target != ref.commit):
        pack = clone("pack-objects", "--quiet", str(git_dir / "objects/pack/pack"), input=tags)
        (git_dir / f"objects/pack/pack-{pack}.keep").touch()


def barring_pushes(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return an environment in which no submodule of a clone under `folder` can push, whoever fetched it."""
    given = env.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    return {
        **env,
        f"GIT_CONFIG_KEY_{count}": f"includeIf.gitdir:{glob.escape(str(folder))}/*/*/.git/modules/.path",
        f"GIT_CONFIG_VALUE_{count}": str(_NO_PUSH_FILE),
        "GIT_CONFIG_COUNT": str(count + 1),
    }
