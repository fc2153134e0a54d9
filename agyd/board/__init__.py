"""The board turns a plan into tested commits on a branch of their own.

Read it in this order:

1. `model/` says what a task is and every way in which it can change. It is pure.
2. `store.py` applies those changes and keeps them in the ledger. `service.py` turns requests into them.
3. `runner.py` watches the store, and starts whatever work it calls for.
4. `author_loop.py` has a task written, in a `workspace/` on this machine or on another.
5. `landing/` builds each task's commit, has `verify/` judge it, and moves the branch. `suite/` reads the
   project's own tests for that.
6. `finishing/` looks at the branch as a whole once no task can move, and has an acceptor try it.
7. `delivery.py` gets the work into the user's branch.
8. `pulls/` publishes the branch as a pull request, and sends back what its reviewers and checks say.
9. `planning/` comes before any board: it tries a plan's commands, and has a planner write a plan.
"""
