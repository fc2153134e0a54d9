"""What a board does once no task can move, before it says that it has ended.

Each *last step* looks at the branch as a whole, and may send a task back or add one. `sequence.py` lists them.
"""
