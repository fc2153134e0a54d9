"""This package holds what two of the daemon's jobs do together, since the jobs never import each other.

Start with `prompts.py`, which decides whether a text is a prompt or mail, and `hooks.py`, which answers an agent's
hooks. `confined_callers.py` decides what a confined worker may ask for. `observer.py`, `door.py`, `worker_access.py`
and `board_workers.py` each implement the interface by which one job reaches another. `board_services.py` loads the
board on first use.
"""
