"""This package puts recorded conversations to the rules.

`recording.py` reads a transcript as calls, `playback.py` judges them, and `traffic.py` counts what would have been
sent.
"""
