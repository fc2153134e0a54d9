"""All that agyd does with git. Everything here blocks, so call it in a thread.

Each worker, reviewer and gate has a worktree: a private clone that borrows the objects of the user's repository.
Nothing that is done there reaches that repository, but for the commits that the daemon fetches.

Read in this order:
- `runner.py` runs one git command, either in the user's repository or in a worker's folder.
- `clones.py` makes, fetches from and removes a clone. `source.py` is the repository that it borrows from,
  `inheritance.py` what it takes over from there, and `records.py` what agyd remembers about it.
- `unsaved.py` lists what deleting a clone would lose, and `planted_programs.py` makes one safe for a person to visit.
- `worktrees.py` is `launch --worktree`. `merges.py` tells it whether a worker's commits are merged.
- `repository.py` holds a board's branch, `checkouts.py` its gates' clones, and `task_worktree.py` its authors'.
- `index.py` compares entries. For the board's verifiers, `changed_files.py` reads what a commit changes,
  `obstacles.py` finds half-done work, `trees.py` mixes two commits' files, and `pre_commit.py` sets up the user's hook.
- `bases.py` looks at the branch that a board follows, and moves the user's copy of it forwards.
- `snapshots.py` finds the files that one turn changed.
"""
