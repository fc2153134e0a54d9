"""This package runs Claude Code as a worker's agent.

Read `agent.py` first, then `command.py` for how it is started and `dialogue.py` for what its output means. `stream.py`
has the shapes of that output, and `remarks.py` joins its text.
"""
