"""This package launches workers, prompts them, watches them and hands them off. It treats all agents alike.

A worker takes one turn at a time. A turn has one segment, or several if it changes conversation, and each segment gives
one prompt to one process of the agent. That process, with the keeper that is its parent, is called a run.

Read it in this order:
- `states.py` has the states of a worker and of a turn. `records.py` reads them and `store.py` writes them.
- `service.py` is what the rest of the daemon calls. It passes requests to `launch.py`, `commands.py` and `queries.py`.
- `sets.py` finds the worker that a caller means by a name.
- `driver.py` is the task that owns one worker. It gives each turn to `turn_runner.py`, which follows each segment with
  `attempt.py`.
- `progress.py`, `outcome.py`, `turn_policy.py` and `handover.py` make the decisions, and do no I/O.
- `process.py` and `keeper_connection.py` talk to `keeper.py`, a separate program that writes `journal.py`'s format.
"""
