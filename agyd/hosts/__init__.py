"""Setting up several machines: this one's membership of a hub, and the hub's own server."""
