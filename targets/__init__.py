"""The caches under test. None imports the harness, which finds them through entry points."""
