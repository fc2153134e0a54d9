"""This package makes a user's shell command fail when any part of it fails.

Start with `strict`, which has the rules and rewrites a command to follow them. `substitutions` has those for `$(...)`.
`outline` finds a command's parts, and `reading` says what can be told of them without running anything.
"""
