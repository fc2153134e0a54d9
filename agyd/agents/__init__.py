"""The agents that can be workers. Each has a folder that holds all that agyd knows about its formats."""
