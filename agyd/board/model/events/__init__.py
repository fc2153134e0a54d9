"""Everything that can happen to a task. Each event is a class that holds its facts and says what it does to the task.

`transitions.py` says in which states each may happen. `base.py` has what they share. The rest are grouped by where
they come from: `scheduling.py`, `authoring.py`, `landing.py`, `steering.py` (people and plans) and `resources.py`
(workers and folders).
"""
