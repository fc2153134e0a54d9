"""These are the choices that both the command line and the MCP server offer."""

from typing import Literal

ReadMode = Literal["compact", "full"]
QueryMode = Literal["auto", "compact", "full"]

DEFAULT_TURNS = 3
DEFAULT_RESULTS = 5
DEFAULT_LISTED = 20
MOST_STEPS = 200
DEFAULT_ROLES = ("user", "assistant")
ROLES = (*DEFAULT_ROLES, "tool", "subagent", "system", "checkpoint", "reminder", "error", "all")
