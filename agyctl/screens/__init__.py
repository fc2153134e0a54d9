"""This package draws the two live screens, `agyctl top` and `agyctl join`.

Start with `commands.py`, the only module that is cheap to import. `top.py` and `join.py` are the screens, and both
stand on `live.py`. `drawing.py` and `boards.py` turn replies into text, and `widgets.py` has the text box and the
dialogs.
"""
