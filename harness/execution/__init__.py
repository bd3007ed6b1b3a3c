"""Turn ops into calls on a target. Imports cases, isolation and properties."""
