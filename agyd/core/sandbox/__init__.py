"""This package confines workers, and the commands that are run for them. docs/reference/security.md is its manual.

Read it in this order:
1. `deciding.py` decides once what a worker or a gate is confined to, and gives the record that is stored.
2. `policy.py` turns that record into lists of paths, and `variables.py` into an environment. Both are pure.
3. `home.py` fills the private home, with links that `toolchains.py` finds and settings from `gitconfig.py`.
4. `landlock.py` on Linux, or `seatbelt.py` on macOS, turns the lists into a command line. On Linux that runs
   `wrapper.py` or the same in C, which applies the rules and becomes the command.
5. `wrapping.py` puts those together, for one command or for an agent, and `trial.py` proves that it works here.
6. `refusals.py` says what was refused, and how to allow it.
"""

from agyd.core.sandbox.deciding import away_from, confine, is_switched_off, is_wanted, resolve, widening
from agyd.core.sandbox.home import names_in_home, remove_all, sweep
from agyd.core.sandbox.policy import AgentAccess, is_within, may_write, reads_no_more
from agyd.core.sandbox.trial import try_out
from agyd.core.sandbox.variables import secrets_in
from agyd.core.sandbox.wrapping import Wrapped, wrap, wrap_agent, wrap_for_shell

__all__ = [
    "AgentAccess",
    "Wrapped",
    "away_from",
    "confine",
    "is_switched_off",
    "is_wanted",
    "is_within",
    "may_write",
    "names_in_home",
    "reads_no_more",
    "remove_all",
    "resolve",
    "secrets_in",
    "sweep",
    "try_out",
    "widening",
    "wrap",
    "wrap_agent",
    "wrap_for_shell",
]
