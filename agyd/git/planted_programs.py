"""Taking out of a clone the settings and hooks that a confined worker added, before a person runs git there.

Git runs whatever a repository's settings name, even for `git status`, and the person's git is not confined.
"""

import filecmp
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from agyd.core import git_settings
from agyd.git import unsaved
from agyd.git.source import Source

Setting = tuple[str, str]

# None of these names a program, so they stay whoever set them.
_HARMLESS = re.compile(
    r"""core\.( repositoryformatversion | bare | filemode | ignorecase | symlinks | precomposeunicode | logallrefupdates
              | autocrlf | eol | sparsecheckout(cone)? )
      | extensions\.(objectformat | partialclone) | user\.(name | email) | lfs\.repositoryformatversion
      | branch\..+\.(remote | merge | rebase) | submodule\..+\.(url | active)
      | remote\..+\.(url | pushurl | fetch | promisor | partialclonefilter) | url\..+\.pushinsteadof""",
    re.VERBOSE,
)
_SET_ASIDE = "by-worker"


def settings_in(git_dir: Path, source: Source) -> list[Setting]:
    """Return the settings of a clone and of its submodules. Reading them runs nothing."""
    return [setting for each in _git_dirs(git_dir) for setting in source.settings_in(each / "config")]


def set_aside(git_dir: Path, source: Source, from_set_up: Collection[Setting]) -> None:
    """Keep only the settings and hooks that are harmless, the user's own, or the set-up's. The rest are renamed."""
    trusted = {*source.settings, *from_set_up}
    for each in _git_dirs(git_dir):
        settings = source.settings_in(each / "config")
        kept = [setting for setting in settings if setting in trusted or _is_harmless(setting, each != git_dir)]
        if kept != settings:
            draft = each / "config.kept"
            draft.unlink(missing_ok=True)
            draft.write_bytes(git_settings.as_file(kept))
            (each / f"config.{_SET_ASIDE}").unlink(missing_ok=True)
            (each / f"config.{_SET_ASIDE}").hardlink_to(each / "config")
            draft.replace(each / "config")
        _set_hooks_aside(each / "hooks", source.git_dir / "hooks")


def _git_dirs(git_dir: Path) -> Iterator[Path]:
    """Yield the clone's git folder and its submodules', but none that a link puts elsewhere."""
    top = git_dir.parent.resolve() / git_dir.name
    for each in (git_dir, *unsaved.submodule_git_dirs(git_dir)):
        if each.resolve().is_relative_to(top) and (each / "config").is_file():
            yield each


def _is_harmless(setting: Setting, in_submodule: bool) -> bool:
    return bool(_HARMLESS.fullmatch(setting[0])) or (in_submodule and setting[0] == "core.worktree")


def _set_hooks_aside(hooks: Path, users_hooks: Path) -> None:
    if hooks.is_symlink():
        hooks.unlink()
    for hook in hooks.glob("*"):
        original = users_hooks / hook.name
        is_the_users = hook.is_file() and original.is_file() and filecmp.cmp(hook, original, shallow=False)
        if "." not in hook.name and hook.is_file() and not is_the_users:  # Git runs none with a suffix.
            hook.replace(hook.with_suffix(f".{_SET_ASIDE}"))
