"""This package is `agyctl doctor --live`, which tries on each real agent what agyd assumes of it.

Start with `examination.py`. It runs the checks in `turns.py` and `agy.py` on the worker that `trial.py` launches.
"""
