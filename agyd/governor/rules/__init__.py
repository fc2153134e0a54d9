"""Each rule here takes a `Case` and returns a `Finding`, or None to let the call be.

`judge.RULES` lists them in the order in which they run. Start with `window.py`, which is the shortest.
"""
