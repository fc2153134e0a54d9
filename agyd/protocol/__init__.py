"""This package declares every request, reply and error that crosses the daemon's sockets. It does no I/O.

Start with `base.py`, which says what a request is and who may make it. Each job then has a module, such as
`workers.py`, `mesh.py` and `board.py`. `frames.py` puts them on the wire.
"""
