"""`agyctl doctor --live`: what agyd assumes of an agent, tried on the real one."""
