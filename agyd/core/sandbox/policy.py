"""These pure functions say what a confined process may read, write and connect to."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agyd.protocol.confinement import Confinement


class Policy(NamedTuple):
    """Lists the paths of one layer of confinement. All that is not closed can be read, and nothing else is allowed."""

    closed: Sequence[str]
    read: Sequence[str]  # These are open although they lie in a closed folder. What is closed inside them stays so.
    write: Sequence[str]
    sockets: Sequence[str]
    pipes: Sequence[str] = ()  # Folders whose files can be written, but neither made nor removed.
    new_folders: Sequence[str] = ()  # Where it may make empty folders, and do nothing else.
    abstract_sockets: bool = False  # Whether it may connect to those that have no file and were made outside.
    is_inner: bool = False  # Whether it narrows another layer.


class AgentAccess(NamedTuple):
    """Says what an agent's own process needs beyond what its commands get. Its paths are absolute."""

    read: Sequence[str] = ()
    write: Sequence[str] = ()  # Folders, since a login is renewed by a rename. They are made if they are missing.
    shown: Sequence[str] = ()  # What its commands may read there, such as skills and transcripts.
    made: Sequence[str] = ()  # Those of the shown folders that must be there from the start, to be given a rule.
    new_folders: Sequence[str] = ()  # Where it may make empty folders.
    notes: Sequence[str] = ()  # Where its file tools may write there.
    logins: Sequence[str] = ()  # Patterns for what its file tools must not read there.
    watched: Sequence[str] = ()  # The settings, hooks and instructions there, which act on the user's own sessions.
    links: Mapping[str, str] = {}  # Names in the private home, with what each leads to.
    copies: Mapping[str, str] = {}  # Names in the private `agent` folder, with the file that each is a copy of.
    env: Mapping[str, str] = {}
    keeps_session: bool = False  # It keeps the real home and the session bus, for a login that is in the keyring.
    shell_prefix: str = ""  # The variable that names a program to run its commands through, if it has one.


def is_within(path: str, folder: str) -> bool:
    """Return whether the path is the folder or lies below it. Neither is resolved."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _own_folders(confinement: Confinement) -> list[str]:
    return [confinement.folder, confinement.home, confinement.caches, confinement.temporary]


def _writable(confinement: Confinement) -> list[str]:
    return [*_own_folders(confinement), *confinement.shared_temporary, *confinement.allowed.write]


def may_write(confinement: Confinement, path: str) -> bool:
    """Return whether a confined command may write this real path."""
    return any(is_within(path, folder) for folder in _writable(confinement))


def reads_no_more(theirs: Confinement, ours: Confinement) -> bool:
    """Return whether one worker was given no project, folder, socket or variable that another lacks."""

    def places(each: Confinement) -> list[str]:
        return [each.project, *each.allowed.read, *each.allowed.write]

    return (
        all(any(is_within(path, place) for place in (ours.folder, *places(ours))) for path in places(theirs))
        and set(theirs.allowed.sockets) <= set(ours.allowed.sockets)
        and set(theirs.allowed.env) <= set(ours.allowed.env)
    )


def may_read(policy: Policy, path: str) -> bool:
    """Return whether the policy lets this real path be read."""

    def nearest(folders: Sequence[str]) -> int:
        return max((len(folder) for folder in folders if is_within(path, folder)), default=0)

    return bool(nearest(policy.write)) or nearest(policy.read) >= nearest(policy.closed)


def for_commands(confinement: Confinement, tools: Sequence[str], socket: str | None = None) -> Policy:
    """Return the policy for a gate or any other command. `tools` is what it may read in the user's home."""
    closed = [confinement.user_home, *confinement.closed]
    needed = [*tools, confinement.project, *confinement.git_folders, confinement.given]
    own_socket = [os.path.dirname(socket)] if socket else []
    return Policy(
        closed=closed,
        read=[*(path for path in needed if path not in closed), *confinement.allowed.read],
        write=_writable(confinement),
        sockets=[*_own_folders(confinement), *own_socket, *confinement.allowed.sockets],
        pipes=own_socket,
    )


def for_agent(commands: Policy, confinement: Confinement, agent: AgentAccess, bus: str) -> Policy:
    """Return the outer policy, for the agent's own process. `bus` is the session bus's path, or @ and its name."""
    is_abstract = bus.startswith("@")
    return commands._replace(
        read=[*commands.read, *agent.read, *agent.shown],
        write=[*commands.write, *agent.write, confinement.agent_folder],
        sockets=[*commands.sockets, *([bus] if agent.keeps_session and not is_abstract else [])],
        new_folders=agent.new_folders,
        abstract_sockets=agent.keeps_session and is_abstract,
    )


def for_agents_commands(commands: Policy, agent: AgentAccess) -> Policy:
    """Return the inner policy, which takes the agent's folder away from its commands."""
    return commands._replace(
        read=[*commands.read, *agent.shown],
        # Each command has a layer of its own, so to it the servers of the others are outside.
        sockets=[*commands.sockets, *commands.write],
        is_inner=True,
    )
