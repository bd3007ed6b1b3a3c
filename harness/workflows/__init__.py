"""Whole jobs, for the command line and for pytest. Imports all but cli, and never prints."""
