"""This package holds the plumbing that every job of the daemon shares.

Start with `paths` and `settings`, then `calls`, which is how a handler sees a request, and `wakeups`, by which tasks
wait for each other. `commands` runs a user's shell command: `shell` makes it strict, `project` gives it its
environment, and `sandbox` confines it. `message_text` writes mail as a model reads it, and `credentials`
finds and hides secrets.
"""
