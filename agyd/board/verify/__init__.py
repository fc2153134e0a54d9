"""The rules that a commit must meet before it lands. Each is one verifier.

`interface.py` says what a verifier is given and may answer, and `sequence.py` lists the verifiers in the order in
which they run. To add a rule, write one function and put it in that list. It needs no new field of `Task`: what it sees
goes into the evidence, which is stored by commit and shown in the report.

`commands.py` runs the plan's commands, `trials.py` makes the experiments that several rules share, and `memory.py`
keeps what need not be run twice.
"""
