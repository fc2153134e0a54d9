"""Puts recorded conversations to the rules. Start at `playback.Replay`."""
