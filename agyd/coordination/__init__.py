"""Where the jobs meet: a worker is a peer, mail starts its turns, and hooks reach the mesh and the governor."""
