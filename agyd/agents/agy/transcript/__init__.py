"""This package reads agy's transcripts on disk.

Read `store.py` for where they lie, `records.py` and `steps.py` for what one line holds and means, and then `outline.py`
and `log.py` for how a whole file is read in order.
"""
