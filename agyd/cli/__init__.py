"""This package turns a command line into a request, and a reply into text. It runs in the daemon.

Start with `parsing.py` and `invocation.py`. The commands are in a module for each job, such as `workers.py`, and each
returns an `Invocation`. The `show_` modules hold the functions that word the replies.
"""
