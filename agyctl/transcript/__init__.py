"""This package shows agy's transcripts to people and agents. Its functions return Structs, and renderers make Markdown.

Start with `commands.py`. `targets.py` finds the file, and `read.py`, `query.py`, `health.py`, `listing.py` and
`replay.py` each answer one command. `render.py` lays out pages from the steps that `blocks.py` formats.
"""
