"""Everything that agyd knows about agy's own formats."""
