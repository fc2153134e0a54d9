"""The daemon: its socket, its routes, and its start and stop. It builds the rest, and holds no policy."""
