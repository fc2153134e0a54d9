"""This module names the variables that tie a process to a session, and packs environments for the socket."""

import os
import re
from collections.abc import Mapping

Env = Mapping[str, str]

NAME_VARIABLES = ("AGYD_NAME", "AGENT_PEER_NAME")
# On agy and all that it starts. It names the run, and finds the orphans of a keeper that was killed.
RUN_MARKER = "AGYD_RUN"
# On the daemon and its keepers. It names their state folder, and tells a sweep to leave them be.
OWNER_MARKER = "AGYD_OWNER"
# On everything that is confined. It names the folder that may be written.
CONFINED_MARKER = "AGYD_CONFINED"
# Set by a client that names workers as they are listed, whatever set each belongs to.
LISTED_NAMES = "AGYD_LISTED_NAMES"

_SESSION_VARIABLE = re.compile(
    r"""AGYD_LISTED_NAMES
      | AGYD_(NAME|RUN|OWNER) | AGENT_PEER_NAME | PLUGIN_(ROOT|DATA) | GEMINI_CONVERSATION_ID | HERDR_PANE_ID
      | ANTIGRAVITY_(AGENT|AGENTAPI_EXE|APP_DATA_DIR|CSRF_TOKEN|LS_ADDRESS|\w+_ID)
      | CLAUDECODE | CLAUDE_(PID|SESSION_ID) | CLAUDE_CODE_(ENTRYPOINT|SSE_PORT|MESSAGING_\w+|\w*SESSION\w*)
      | CODEX_(THREAD_ID|SESSION_ID|SANDBOX\w*)""",
    re.VERBOSE,
)
# What git exports to a hook or an alias to tie it to one repository, and what changes the meaning of a path.
_REDIRECTING = re.compile(
    r"""GIT_( DIR | COMMON_DIR | (IMPLICIT_)?WORK_TREE | INDEX_FILE | (INTERNAL_SUPER_)?PREFIX | NAMESPACE | CONFIG
            | OBJECT_DIRECTORY | ALTERNATE_OBJECT_DIRECTORIES | QUARANTINE_PATH | GRAFT_FILE | SHALLOW_FILE
            | NO_REPLACE_OBJECTS | REPLACE_REF_BASE | ATTR_SOURCE | REFLOG_ACTION | \w+_PATHSPECS )""",
    re.VERBOSE,
)
_FORGE_TOKEN = re.compile(r"(GH|GITHUB)_(ENTERPRISE_)?TOKEN|(GITEA|FORGEJO)_TOKEN")


def without_forge_tokens(env: Mapping[str, str]) -> dict[str, str]:
    """Return an environment without the variables with which agyd could sign in to a forge."""
    return {name: value for name, value in env.items() if not _FORGE_TOKEN.fullmatch(name)}


def without_redirection(env: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which git works on the repository of the folder that it is run in."""
    return {name: value for name, value in env.items() if not _REDIRECTING.fullmatch(name)}


def without_session(env: Mapping[str, str]) -> dict[str, str]:
    """Return an environment without the variables that say which agent's session it comes from."""
    return {name: value for name, value in env.items() if not _SESSION_VARIABLE.fullmatch(name)}


def pack(env: Mapping[str, str]) -> bytes:
    """Encode an environment as the kernel does, with a NUL between entries."""
    return os.fsencode("\0".join(map("=".join, env.items())))


def unpack(packed: bytes) -> dict[str, str]:
    """Decode what `pack` or the kernel has encoded."""
    pairs = (entry.partition("=") for entry in os.fsdecode(packed).split("\0"))
    return {name: value for name, _, value in pairs if name}
