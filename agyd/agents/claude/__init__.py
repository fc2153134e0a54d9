"""Claude Code: its command line and its stream."""
