"""The governor judges each tool call, to stop polling loops and to keep needless text out of an agent's context.

Read it in this order:
- `verdict.py` has what goes into a judgement and what comes out, and `judge.py` makes one.
- `rules/` has the rules. Each gets a `case.py`, and learns of the disk through `facts.py` and `files.py`.
- `state.py` has what is remembered between calls, and `profiles.py` has the two sets of defaults.
- `shell/` works out what a command line would do.
- `service.py` runs all this in the daemon, `report.py` sums up its decisions, and `replay/` applies it to transcripts.
"""
