"""Everything that kvproof reads from a file or writes to one."""
