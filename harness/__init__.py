"""Runs cases on a target and judges them. Imports the reference, and never torch or a target."""
