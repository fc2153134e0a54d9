"""This module rewrites a command line and its environment so that the command runs confined. All of it blocks."""

import contextlib
import os
import secrets
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from agyd.core.caching import cached_briefly
from agyd.core.sandbox import home, landlock, policy, seatbelt, toolchains, variables
from agyd.core.sandbox.policy import AgentAccess, Policy
from agyd.protocol.confinement import Confinement
from agyd.system.environment import Env

mechanism = seatbelt if sys.platform == "darwin" else landlock

# Each is sourced by its shell. Only `-c` is a command of the agent's: a script may be what starts the agent itself.
_BASH_ENV = """\
[[ $BASH_EXECUTION_STRING ]] || return 0
mapfile -d '' words </proc/$$/cmdline
{confined} "$BASH" "${{words[@]:1}}"
"""
_ZSHENV = """\
[[ -n $ZSH_EXECUTION_STRING ]] || return 0
[[ -o login ]] && login=-l
{confined} "$(readlink /proc/$$/exe)" $login -c "$ZSH_EXECUTION_STRING" "$ZSH_ARGZERO" "$@"
"""
_PREFIX = """\
#!/bin/sh
{confined} {shell} -c "$1"
"""


class Wrapped(NamedTuple):
    argv: list[str]
    env: dict[str, str]


def wrap(confinement: Confinement | None, argv: Sequence[str], env: Env) -> Wrapped:
    """Confine a gate or any other command, unless `confinement` is None. Raises OSError where that cannot be done.

    The wrapper becomes the command, so its pid, signals and exit status are as they would have been.
    """
    if confinement is None:
        return Wrapped(list(argv), dict(env))
    confinement = _as_it_is_now(confinement)
    prefix, confined_env = (_recent_wrapper if home.is_filled(confinement) else _wrapper)(confinement, env)
    return Wrapped([*prefix, *argv], dict(confined_env))


def _wrapper(confinement: Confinement, env: Env) -> Wrapped:
    """Return the words that go before a command, with its environment."""
    allowed, confined_env = _prepare_for_commands(confinement, env)
    return Wrapped(mechanism.prefix(allowed), confined_env)


def _prepare_for_commands(
    confinement: Confinement, env: Env, socket: str | None = None, *programs: str
) -> tuple[Policy, dict[str, str]]:
    """Fill the private home, and return the policy and the environment of the commands that run with it."""
    linked = toolchains.links(confinement, env)
    home.fill(confinement, env, linked)
    allowed = policy.for_commands(confinement, toolchains.readable(confinement, env, linked, *programs), socket)
    confined_env = variables.for_commands(confinement, env, socket, own_home=mechanism.HAS_LAYERS)
    return allowed, confined_env | toolchains.naming_copies(confinement, env, own_home=mechanism.HAS_LAYERS)


_recent_wrapper = cached_briefly(_wrapper)  # Working out the rules takes longer than most git commands do.


def wrap_for_shell(confinement: Confinement | None, argv: Sequence[str], env: Env) -> str:
    """Return shell words that run the command confined, for a program that starts it with `env` and more arguments."""
    if confinement is None:
        return shlex.join(argv)
    wrapped, script = wrap(confinement, argv, env), Path(confinement.given, argv[-1])
    _write_script(script, f'#!/bin/sh\n{_changing(env, wrapped.env)}exec {shlex.join(wrapped.argv)} "$@"\n')
    return shlex.join(["/bin/sh", str(script)])


def wrap_agent(confinement: Confinement, argv: Sequence[str], env: Env, agent: AgentAccess, socket: str) -> Wrapped:
    """Confine an agent, and have its commands confined once more, without its folder and its keys."""
    confinement = _as_it_is_now(confinement)
    commands, commands_env = _prepare_for_commands(confinement, env, socket, argv[0])
    home.add_agents_files(agent, confinement)
    agent = _with_link_targets(agent)
    outer = policy.for_agent(commands, confinement, agent, variables.session_bus(env))
    own_env = variables.for_agent(commands_env, confinement, env, keeps_session=agent.keeps_session) | dict(agent.env)
    if mechanism.HAS_LAYERS:
        inner = policy.for_agents_commands(commands, agent)
        own_env |= _narrow_commands(Path(confinement.given), inner, own_env, commands_env, agent.shell_prefix)
    else:
        outer = outer._replace(write=[*outer.write, f"{confinement.user_home}/Library/Keychains"])
    return Wrapped([*mechanism.prefix(outer), *argv], own_env)


def commands_policy(confinement: Confinement, env: Env, agent: AgentAccess) -> Policy:
    """Return what an agent's commands may do, and so what its file tools should."""
    tools = toolchains.readable(confinement, env, toolchains.links(confinement, env))
    return policy.for_agents_commands(policy.for_commands(confinement, tools), _with_link_targets(agent))


def _as_it_is_now(confinement: Confinement) -> Confinement:
    """Leave out what has been replaced by a link since it was allowed, or its rule would open wherever that leads."""

    def unmoved(paths: list[str]) -> list[str]:
        return [path for path in paths if os.path.realpath(path) == path]

    if not unmoved([confinement.folder]):
        raise OSError(f"{confinement.folder} has been replaced by a link")
    allowed = confinement.allowed
    return replace(confinement, allowed=replace(allowed, read=unmoved(allowed.read), write=unmoved(allowed.write)))


def _with_link_targets(agent: AgentAccess) -> AgentAccess:
    """Make the agent's paths real ones, and add where their links lead, as to a folder of dotfiles."""

    def with_targets(paths: Sequence[str]) -> list[str]:
        found = list(paths)
        for folder in paths:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                found += [entry.path for entry in entries if entry.is_symlink()]
        return list(dict.fromkeys(map(os.path.realpath, found)))

    # What is shown may be in a folder that the agent writes, so a link there is no reason to open anything.
    shown = [os.path.realpath(path) for path in agent.shown]
    return agent._replace(read=with_targets([*agent.read, *agent.write]), shown=shown)


def _narrow_commands(given: Path, inner: Policy, own_env: Env, commands_env: Env, prefix: str) -> dict[str, str]:
    """Write the scripts that confine an agent's commands again, and return the variables that make it use them."""
    if prefix:
        shell = _shell_in(own_env)
        hooks = {prefix: str(given / "prefix"), "SHELL": shell}
        scripts = {"prefix": _PREFIX}
    else:
        # At a lower level, a bash whose input is a socket takes itself for a remote shell, and ignores BASH_ENV.
        hooks = {"BASH_ENV": str(given / "bash-env"), "ZDOTDIR": str(given), "SHLVL": "2"}
        shell, scripts = "", {"bash-env": _BASH_ENV, ".zshenv": _ZSHENV}
    confined = f"{_changing({**own_env, **hooks}, commands_env)}exec {shlex.join(mechanism.prefix(inner))}"
    for name, text in scripts.items():
        _write_script(given / name, text.format(confined=confined, shell=shlex.quote(shell)))
    return hooks


def _write_script(path: Path, text: str) -> None:
    draft = path.with_name(f"draft-{secrets.token_hex(4)}")  # A shell may be reading the old one.
    draft.write_bytes(os.fsencode(text))
    draft.chmod(0o700)
    draft.replace(path)


def _changing(before: Env, after: Env) -> str:
    """Return shell lines that turn one environment into the other. No secret is among the values that differ."""
    names = [name for name in {**before, **after} if name.isascii() and name.isidentifier()]
    unset = [f"unset {name}\n" for name in names if name not in after]
    changed = [name for name in names if name in after and before.get(name) != after[name]]
    return "".join([*unset, *(f"export {name}={shlex.quote(after[name])}\n" for name in changed)])


def _shell_in(env: Env) -> str:
    """Return the user's shell if it is one that agents write commands for, or else bash."""
    own = env.get("SHELL", "")
    if os.path.basename(own) in ("bash", "zsh") and os.access(own, os.X_OK):
        return own
    return shutil.which("bash", path=env.get("PATH")) or "/bin/sh"
