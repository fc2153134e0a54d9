"""Where a task's author works: a folder with a worker in it, on this machine or on another.

`interface.py` is all that the author loop knows. `local.py` implements it with a `folder.py` and a worker here.
`remote.py` implements it by asking another host, whose `server.py` answers with a local workspace of its own.
"""
