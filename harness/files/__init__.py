"""Every file format that kvproof reads or writes. Imports cases."""
