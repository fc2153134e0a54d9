"""This package holds all that agyd knows about each agent's command line and formats, one folder to an agent.

Read `base.py` first, for what the workers need of an agent, and then `dialogue.py` and `usage.py`, for the facts that
they get from it. `claude/` is the plainest example of an agent. `registry.py` names the agents, and a new one is a
folder and a line there. The other modules are helpers that several agents share.
"""
