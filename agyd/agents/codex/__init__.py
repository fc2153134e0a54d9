"""OpenAI's Codex, through `codex app-server`."""
