"""Translates names as they cross the bridge, in either direction."""

import re

from agyd.mesh.directory import Identity
from agyd.protocol.base import check_name
from agyd.protocol.errors import BadInput

OUTSIDER = "peer-"


def acceptable(foreign: str | None) -> str:
    """Return the nearest name that agyd allows: safe in a path or a command, and never a reserved one."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", (foreign or "")[:56]).lstrip("_.-").rstrip("-")
    try:
        return check_name(name)
    except BadInput:
        return f"{OUTSIDER}{name or 'unnamed'}"


def outward(name: str, identity: Identity | None) -> str:
    """Return the name under which agyd speaks for a sender.

    The user has no name of their own out there, and a foreign session's is on its own record. No name of
    agyd's has a colon, so these cannot be taken.
    """
    return name if identity and not (identity.address or identity.host) else f"agyd:{name}"
