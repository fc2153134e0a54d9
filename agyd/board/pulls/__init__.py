"""A board's work as a pull request. All of this runs inside a call of `board pr`, so no token is ever stored.

1. `publisher.py` pushes the branch, and keeps one pull request up to date. `description.py` writes its body.
2. `follower.py` watches that pull request until it is merged or closed.
3. `feedback.py` finds the comments and failed checks that are new, and sends each to the author that `owners.py` names.
"""
