"""How many bugs that engines really shipped the search finds. No code of kvproof's imports this."""
