"""How finished work gets onto the board's branch.

Start with `merge_queue.py`. `candidates.py` has its pure rule for which commits still count, and `branch.py` checks
the branch that they are built on.
"""
