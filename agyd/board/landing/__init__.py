"""How finished work gets onto the board's branch.

Start with `merge_queue.py`. `candidates.py` has its pure rule for which commits still count, `branch.py` checks
the branch that they are built on, and `base.py` brings the base into it.
"""
