"""`agyctl board import` turns another tool's task list into a plan.

Start with `formats.py`, which chooses a reader. Each reader returns a `TaskList`, which `agyd.plans.writer` writes.
"""
