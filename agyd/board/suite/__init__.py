"""What can be known of a project's own tests: which ran, which its files define, and which a change has lost.

The rules that act on this are in `verify/`. Start with `results.py`, which describes one run. `capture.py` gets test
runners to report to the board, and `formats.py` reads what they write. `sources.py` finds tests in files by pattern,
`edits.py` pairs the old ones with the new, and `losses.py` compares two commits. `scripts.py` finds the scripts that
do a plan's checking, and `changes.py` reads all this from git.
"""
