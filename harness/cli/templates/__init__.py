"""The files that `kvproof new` copies, one for each contract. They use the public API alone."""
