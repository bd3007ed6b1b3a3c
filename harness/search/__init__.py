"""Draw, steer, confirm and shrink cases. Imports cases, isolation and execution."""
