"""Flags in, exit code out. Imports any folder, and a command's module only when it runs."""
