"""This package is a scripted stand-in for agy, for tests and for rehearsals that spend no quota.

Read it in this order:
- `stand_in.py` installs it and reads its records, and `scratch.py` gives it a throwaway home with a daemon.
- `program.py` is its process. `turn.py` runs one turn from the steps that `script.py` reads.
- `tools.py`, `hooks.py` and `failures.py` act out the steps, and `output.py` and `conversation.py` write what agy
  would.
"""
