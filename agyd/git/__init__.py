"""All that agyd does with git. Start with `runner.py`, which runs one git command."""
