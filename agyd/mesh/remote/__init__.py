"""The mesh across machines. The ledgers hold the truth, and NATS only carries it."""
