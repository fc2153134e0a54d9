"""This package reads and writes plans, the Markdown files that a board runs.

Start with `model.py`, which has a plan's records. `parser.py` finds the options and tasks in a text, and
`sections.py` sorts each task's lines into keys and prose, with `labels.py`, `typed_commands.py` and `references.py`.
`protection.py` applies `protect`, and `criteria.py` and `mentions.py` find criteria and paths in the prose.
`writer.py` goes the other way, from the records of `task_list.py` to a plan's text.
"""
