"""The board: a plan of tasks, a worker for each, and a queue that lands only what has passed."""
