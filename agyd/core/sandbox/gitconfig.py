"""This module copies the user's global git settings for a confined process, without anything that signs in."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from agyd.core import git_settings
from agyd.protocol.confinement import Confinement
from agyd.system import programs

_LEFT_OUT = re.compile(
    r"(credential|include|includeif|sendemail)\.|url\..*@|.*(token|password|extraheader|cookiefile)$"
)
_NAMING_FILES = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir")


def copy(confinement: Confinement, env: Mapping[str, str]) -> bytes:
    """Return the text of a .gitconfig. The files that it names are copied to where the process can read them."""
    return git_settings.as_file(
        (key, _copy_of(value, key, confinement) if key in _NAMING_FILES else value)
        for key, value in _global_settings(confinement, env)
        if not _LEFT_OUT.match(key)
    )


def _global_settings(confinement: Confinement, env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Ask git in the user's checkout, so that it follows the includes that apply there."""
    folder = confinement.project if os.path.isdir(confinement.project) else "/"
    listed = programs.run_blocking(["git", "config", "--list", "--show-scope", "-z"], env, timeout=10, cwd=folder)
    fields = listed.stdout.split("\0")
    for scope, setting in zip(fields[::2], fields[1::2], strict=False):
        if scope == "global":
            yield git_settings.parse_entry(setting)


def _copy_of(path: str, name: str, confinement: Confinement) -> str:
    source, target = Path(re.sub("^~(?=/)", lambda _: confinement.user_home, path)), Path(confinement.given, name)
    if not source.is_absolute():
        return path
    with contextlib.suppress(OSError):
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            target.write_bytes(source.read_bytes())
    return str(target)
