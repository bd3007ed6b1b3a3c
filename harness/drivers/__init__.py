"""Ways to choose cases. They differ only in where their choices come from."""
