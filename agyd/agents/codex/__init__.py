"""This package runs OpenAI's Codex as a worker's agent, through `codex app-server`.

Read `agent.py` and `dialogue.py` first. The dialogue opens a thread with `threads.py` and `hooks.py`, and hands what
follows to `items.py` and `failures.py`. `messages.py` has the shapes that they read.
"""
