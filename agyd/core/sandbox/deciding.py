"""This module decides what a worker or a gate is confined to, from its folder and what the user allows."""

import hashlib
import os
import re
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from agyd.core.paths import Paths, home_of
from agyd.core.sandbox.policy import is_within
from agyd.core.sandbox.variables import SWITCH
from agyd.core.settings import WorkerSettings
from agyd.protocol.confinement import Confinement, Widening
from agyd.protocol.errors import BadInput
from agyd.system.environment import Env

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
# Keys and logins, which are closed even where a link or a variable puts them outside the home's hidden folders.
_KEYS_IN_HOME = (".ssh", ".gnupg", ".aws", ".kube", ".docker", ".netrc", ".config", ".claude", ".codex", ".gemini")
# Browsers on macOS, whose profiles have the credential of the review page. Elsewhere theirs are in hidden folders.
_BROWSERS = ("Google/Chrome", "Chromium", "Firefox", "BraveSoftware", "Microsoft Edge", "Arc", "Vivaldi")
_KEYS_BY_VARIABLE = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "GNUPGHOME", "KUBECONFIG", "DOCKER_CONFIG"),
    *("AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "CLAUDE_CONFIG_DIR", "CODEX_HOME"),
)
_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")
_VARIABLE_PATTERN = re.compile(r"[A-Za-z0-9_*]+")


def is_switched_off(env: Env) -> bool:
    """Return whether the caller's environment asks for no confinement."""
    return env.get(SWITCH, "").lower() not in ("", "0", "false", "no", "off")


def is_wanted(settings: WorkerSettings, env: Env, unconfined: bool) -> bool:
    """Return whether to confine what this caller starts. `unconfined` is their flag."""
    return settings.confine and not unconfined and not is_switched_off(env)


def widening(settings: WorkerSettings, asked: Widening, cwd: str, env: Env, *, must_exist: bool = True) -> Widening:
    """Return all that the settings and this launch or plan allow. Raises BadInput."""
    found = resolve(asked, cwd, env)
    for path in (*found.read, *found.write):
        if must_exist and not os.path.exists(path):
            raise BadInput(f"{path!r} cannot be allowed, since it does not exist. Create it, or check the path.")
    standing = Widening(settings.read, settings.write, settings.sockets, settings.env)
    return resolve(standing, str(home_of(env)), env) + found


def resolve(asked: Widening, cwd: str, env: Env) -> Widening:
    """Check a widening as a person wrote it, and make its paths real ones. A relative path starts from `cwd`."""
    for name in asked.env:
        if not _VARIABLE_PATTERN.fullmatch(name):
            raise BadInput(f"`env` takes the name of a variable, such as NPM_TOKEN or AWS_*, not {name[:80]!r}.")

    def real(path: str) -> str:
        if not path or "\0" in path:
            raise BadInput(f"{path!r} is no path, so it cannot be allowed. Correct it, or leave it out.")
        expanded = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: str(home_of(env)), path)
        return os.path.realpath(os.path.join(cwd, expanded))

    read, write, sockets = ([real(path) for path in paths] for paths in (asked.read, asked.write, asked.sockets))
    return Widening(read, write, sockets, asked.env)


def confine(
    folder: str,
    env: Env,
    paths: Paths,
    *,
    project: str | None = None,
    git_folders: Sequence[str] = (),
    allowed: Widening | None = None,
    add_dirs: Sequence[str] = (),
    owner: str | None = None,
    neighbours: Sequence[str] = (),
    for_gate: bool = False,
) -> Confinement:
    """Decide the confinement for work in `folder`. It writes nothing, and raises BadInput if nothing would be safe.

    `project` is the user's checkout and `git_folders` are its repository. `neighbours` are other workers' folders.
    The private home lasts as long as `owner` exists, which by default is the folder itself.
    """
    folder = os.path.realpath(folder)
    project, owner = os.path.realpath(project or folder), os.path.realpath(owner or folder)
    user_home = os.path.realpath(home_of(env))
    agyd_paths = _real(paths.state, paths.config, env.get("AGY_WORKER_DIR", ""))
    for each in (folder, *add_dirs):
        _refuse_if_too_wide(each, user_home, agyd_paths)
    candidates = _real(env.get("TMPDIR") or "/tmp", *_TEMPORARY)
    keys = _real(*(f"{user_home}/{name}" for name in _KEYS_IN_HOME), *(env.get(name, "") for name in _KEYS_BY_VARIABLE))
    keys += _real(*filter(os.path.isdir, (f"{user_home}/Library/Application Support/{name}" for name in _BROWSERS)))
    keys = [each for each in keys if each not in candidates and not each.startswith(f"{user_home}/.")]
    runtime = _real(paths.runtime, paths.runtime_base or "", env.get("XDG_RUNTIME_DIR", ""), f"/run/user/{os.getuid()}")
    runtime = [each for each in runtime if each not in candidates]
    protected = [user_home, project, folder, *agyd_paths, *keys, *_real(*git_folders, *neighbours)]
    protected += _real(sys.prefix, *(env.get(name, "") for name in _ENVIRONMENTS))
    protected += [] if paths.runtime_is_in_tmp else runtime  # There it holds nothing that is not encrypted.
    shared = [each for each in candidates if _can_be_shared(each, protected, project)]
    key = _key(owner)
    sandboxes = os.path.realpath(paths.sandboxes)
    return Confinement(
        folder=folder,
        owner=owner,
        private=f"{sandboxes}/homes/{key}",
        caches=f"{sandboxes}/caches/{_key(project)}-{'gates' if for_gate else 'workers'}",
        temporary=candidates[0] if candidates[0] in shared else _own_temporary(key),
        shared_temporary=shared,
        project=project,
        git_folders=_real(*git_folders),
        user_home=user_home,
        closed=[*agyd_paths, *keys, *runtime],
        allowed=Widening(write=list(add_dirs)) + (allowed or Widening()),
    )


def away_from(confinement: Confinement, neighbours: Sequence[str]) -> Confinement:
    """Return the confinement without the temporary folders in which other workers have since come to work."""
    shared = [each for each in confinement.shared_temporary if not any(is_within(path, each) for path in neighbours)]
    is_kept = confinement.temporary in shared
    temporary = confinement.temporary if is_kept else _own_temporary(os.path.basename(confinement.private))
    return replace(confinement, shared_temporary=shared, temporary=temporary)


def _own_temporary(key: str) -> str:
    """Return a temporary folder for one worker. Its private folder's path is too long for sockets that tests make."""
    return os.path.realpath(f"/tmp/agyd-{os.getuid()}-{key}")


def _refuse_if_too_wide(folder: str, user_home: str, agyd_paths: Sequence[str]) -> None:
    """Refuse a folder to work in that contains what confinement is there to protect."""
    names = {user_home: "your home folder", **{path: f"agyd's own {path}" for path in agyd_paths if path != user_home}}
    if inside := next((name for path, name in names.items() if is_within(path, folder)), None):
        raise BadInput(
            f"a worker cannot be confined to {folder}, which contains {inside}. "
            "Choose a project's folder or, to let it do all that you can, add --unconfined."
        )


def _can_be_shared(temporary: str, protected: Sequence[str], project: str) -> bool:
    """Return whether a temporary folder has nothing to protect. Landlock cannot exempt part of a writable folder."""
    if is_within(temporary, project) or not os.path.isdir(temporary):
        return False
    return not any(is_within(path, temporary) for path in protected)


def _real(*paths: str | os.PathLike[str]) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isabs(path)))


def _key(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
