"""The mesh knows who is on this machine, and carries the messages and threads between them.

Read it in this order:

1. `directory.py` gives sessions their names, and `sessions.py` finds the session that a caller belongs to.
2. `mailboxes.py` keeps messages in the ledger. Nothing else writes those tables.
3. `direct.py` accepts a message, and `delivery.py` gets it to its recipient through one of the `doors.py`.
4. `threads.py` and `mentions.py` do the same for posts.
5. `breaker.py` stops loops, and `questions.py` tracks what workers have asked the user.
6. `service.py` puts the parts together.
"""
