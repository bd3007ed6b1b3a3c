"""Survive a target's hangs and crashes. Imports cases."""
