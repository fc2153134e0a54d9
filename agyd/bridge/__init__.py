"""The bridge to agent-peer, Claude Code and Codex. Their formats are known here and nowhere else."""
