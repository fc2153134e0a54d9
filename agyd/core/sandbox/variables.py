"""These pure functions give the environment of a confined process."""

import fnmatch
import os
import re
from urllib.parse import unquote

from agyd.protocol.confinement import Confinement, Widening
from agyd.system.environment import CONFINED_MARKER, Env, without_forge_tokens

SWITCH = "AGYD_UNCONFINED"
SAVED_PATH = "AGYD_PATH"  # The private home's .profile restores PATH from it, since a login shell resets that.

_SECRET = re.compile(r"TOKEN(?!S|IZ)|SECRET|PASSW(OR)?D|CREDENTIAL|(_|API)KEY$|_KEY_ID$|_PAT$", re.IGNORECASE)
# What would reach the user's desktop, terminal or keys, or the user's own daemon.
_WAYS_OUT = re.compile(
    rf"""SSH_(AUTH_SOCK|AGENT_PID) | (SSH|GIT)_ASKPASS | GPG_AGENT_INFO | DBUS_SESSION_BUS_ADDRESS | (WAYLAND_)?DISPLAY
       | XAUTHORITY | TMUX(_PANE)? | STY | WSL_INTEROP | DOCKER_(HOST|CONTEXT) | AGYD_SOCKET | {SWITCH}""",
    re.VERBOSE,
)
# What would send a tool to the user's caches and settings, where it cannot write.
_PLACES = re.compile(
    r"""XDG_(CACHE|CONFIG|DATA|STATE)_HOME | (CARGO|GRADLE_USER|PNPM|GNUPG)_?HOME | CARGO_TARGET_DIR | GIT_CONFIG_GLOBAL
      | (UV|PIP|POETRY|BUN_INSTALL)_CACHE_DIR | S?CCACHE_DIR | YARN_CACHE_FOLDER | NPM_CONFIG_(CACHE|USERCONFIG)
      | GO(PATH|CACHE|MODCACHE) | ZDOTDIR | BASH_ENV""",
    re.VERBOSE | re.IGNORECASE,
)
_OF_THE_SESSION = re.compile(r"DBUS_SESSION_BUS_ADDRESS|XDG_\w+")
_NO_SIGNING = "'commit.gpgsign=false' 'tag.gpgsign=false'"  # The keys are out of reach.


def _is_allowed(name: str, allowed: Widening) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in allowed.env)


def secrets_in(env: Env, allowed: Widening) -> list[str]:
    """List the variables that an agent keeps, and that commands and gates do not get."""
    return sorted(name for name in env if _SECRET.search(name) and not _is_allowed(name, allowed))


def for_commands(confinement: Confinement, env: Env, socket: str | None, *, own_home: bool) -> dict[str, str]:
    """Return the environment of a gate or any other command. Without `own_home` it keeps the user's HOME."""
    secrets, allowed = secrets_in(env, confinement.allowed), confinement.allowed
    kept = {name: value for name, value in env.items() if name not in secrets and not _is_dropped(name)}
    widened = {name: value for name, value in env.items() if _is_allowed(name, allowed)}
    found = kept | _of_tools(confinement, env) | (_of_home(confinement) if own_home else _in_place_of_home(confinement))
    # A pattern as wide as * must not undo the home, the socket or the mark.
    found |= {name: value for name, value in widened.items() if name not in ("HOME", "TMPDIR", "AGYD_SOCKET", SWITCH)}
    return found | {CONFINED_MARKER: confinement.folder} | ({"AGYD_SOCKET": socket} if socket else {})


def for_agent(commands: Env, confinement: Confinement, env: Env, *, keeps_session: bool) -> dict[str, str]:
    """Return the environment of an agent's own process, which needs its keys. A forge's token is none of those."""
    keys = {name: env[name] for name in secrets_in(env, confinement.allowed)}
    found = {**commands, **without_forge_tokens(keys)}
    if not keeps_session:
        return found
    found = {name: value for name, value in found.items() if not _OF_THE_SESSION.fullmatch(name)}
    session = {name: value for name, value in env.items() if _OF_THE_SESSION.fullmatch(name)}
    home = env.get("HOME") or confinement.user_home
    return found | session | {"HOME": home, "GIT_CONFIG_GLOBAL": f"{confinement.home}/.gitconfig"}


def session_bus(env: Env) -> str:
    """Return the path of the user's session bus or, if it has no file, @ and its name."""
    if named := re.search(r"\b(path|abstract)=([^,;]+)", env.get("DBUS_SESSION_BUS_ADDRESS", "")):
        return unquote(named[2]) if named[1] == "path" else f"@{named[2]}"
    return os.path.join(env.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}", "bus")


def _is_dropped(name: str) -> bool:
    return bool(_WAYS_OUT.fullmatch(name) or _PLACES.fullmatch(name))


def _of_tools(confinement: Confinement, env: Env) -> dict[str, str]:
    caches, temporary = confinement.caches, confinement.temporary
    has_docker = any("docker" in path for path in confinement.allowed.sockets)
    return {
        "TMPDIR": temporary,
        "UV_LINK_MODE": "copy",  # With hard links, an edit in one environment would change the shared cache.
        "GOPATH": f"{caches}/go",  # Its usual place is visible, and so is a link that cannot be written.
        "GRADLE_USER_HOME": f"{caches}/.gradle",  # Java ignores HOME.
        "MAVEN_OPTS": f"{env.get('MAVEN_OPTS', '')} -Duser.home={caches} -Djava.io.tmpdir={temporary}".lstrip(),
        "GIT_CONFIG_PARAMETERS": f"{env.get('GIT_CONFIG_PARAMETERS', '')} {_NO_SIGNING}".lstrip(),
        "DOCKER_HOST": env.get("DOCKER_HOST", "") if has_docker else "unix:///agyd-allows-no-docker",
        SAVED_PATH: env.get("PATH", os.defpath),
    }


def _of_home(confinement: Confinement) -> dict[str, str]:
    run = f"{confinement.home}/.run"
    return {"HOME": confinement.home, "XDG_RUNTIME_DIR": run, "TMUX_TMPDIR": confinement.temporary}


def _in_place_of_home(confinement: Confinement) -> dict[str, str]:
    """Return the variables that tell each tool where it can write, for a process that keeps the user's HOME."""
    caches = confinement.caches
    return {
        "GIT_CONFIG_GLOBAL": f"{confinement.home}/.gitconfig",
        "NPM_CONFIG_USERCONFIG": f"{confinement.home}/.npmrc",
        "XDG_CACHE_HOME": f"{caches}/.cache",
        "PIP_CACHE_DIR": f"{caches}/.cache/pip",
        "GOCACHE": f"{caches}/.cache/go-build",
        "NPM_CONFIG_CACHE": f"{caches}/.npm",
        "CARGO_HOME": f"{caches}/.cargo",
    }
