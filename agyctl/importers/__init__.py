"""`agyctl board import`: a reader for each other tool's task list, and one writer of plans."""
