"""`python -m kvproof`."""

from kvproof.harness.cli.main import main

raise SystemExit(main())
