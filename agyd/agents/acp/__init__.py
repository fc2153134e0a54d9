"""This package runs any agent that speaks version 1 of the Agent Client Protocol.

Read `agent.py` and `dialogue.py` first. The dialogue hands a session's updates to `updates.py`.
`gemini.py` and `opencode.py` add what is particular to those two programs.
"""
