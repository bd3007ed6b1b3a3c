"""A folder for each engine, and the kit that they share. No engine imports another."""
