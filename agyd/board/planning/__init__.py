"""What comes before a board: trying a plan's commands, and having a planner write a plan.

`service.py` answers the requests, each in a `scratch.py` folder of its own. `trial.py` runs a plan's commands there.
`planner.py` talks to the planner with `prompts.py`, and `judging.py` holds its plan to the rules that it was given.
"""
