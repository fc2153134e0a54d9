"""This package serves agyd's tools to an agent over MCP, as a client of the daemon.

Start with `tool.py`, which says what a tool is. `workers.py`, `mesh.py`, `board.py` and `transcripts.py` declare the
tools, and `server.py` serves them.
"""
