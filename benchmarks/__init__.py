"""Measurements. Every target is a ratio between sides that ran in the same process."""
