"""This package is the daemon's process: it builds every service, listens on the sockets, and holds no policy.

Start with `daemon.py`, which builds and starts the services. `connection.py` answers one client, and `routes.py` wraps
some of the handlers. `listener.py` binds the main socket, and `worker_sockets.py` gives each confined worker its
own. `process.py` and `lock.py` set up the process.
"""
