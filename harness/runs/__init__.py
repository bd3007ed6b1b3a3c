"""What each op means under each contract: the calls to make, and the checks to run."""
