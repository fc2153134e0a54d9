"""This package reads a shell command line as the programs that it runs and the files that they touch. It runs nothing.

Start with `command.py`, which has the records. `reader.py` makes them from text, with `words.py`,
`wrappers.py` and `output.py`. `effects.py` then finds the files, with `inline.py` for code such as `python -c`.
"""
