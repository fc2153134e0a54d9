"""Plumbing that knows agyd, and that every job shares."""
