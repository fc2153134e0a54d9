"""A plan is the Markdown file that a board runs. `model.py` has its records, and `parser.py` reads its text."""
