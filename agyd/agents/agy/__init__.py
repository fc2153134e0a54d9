"""This package holds everything that agyd knows about agy's own formats.

For agy as a worker, read `agent.py`, `command.py`, `dialogue.py` and `stream.py`. For the governor's view of it, read
`hooks.py`, `tools.py` and `brain.py`. `plugin.py` installs agyd in agy, and `transcript/` reads its transcripts.
"""
