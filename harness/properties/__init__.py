"""The judge: facts in, violations out. Imports cases, and never calls a target."""
