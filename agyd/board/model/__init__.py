"""The board's records and decisions. Nothing here does I/O or reads a clock.

Start with `states.py` and `task.py`, which say what a task is. `transitions.py` has the one function that changes a
task, and `events/` what each change does. `scheduling.py` decides what should happen next.
"""
