"""What several of these scripts share."""

import os
import sys


def use_python_core():
    """Call this before the server starts. No edit reaches the default core, which is in Rust."""
    os.environ["SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND"] = "python"


def run(server, turns):
    """Run the scheduler, and exit if it dies."""
    try:
        server.run(turns)
    except Exception as error:
        sys.exit(f"BUG: the scheduler dies: {' '.join(repr(error).split())[:300]}")


def serve(server, rid, prompt, answer, **fields):
    """Send a request, and give it time to finish."""
    server.ask(rid, prompt, answer, **fields)
    run(server, len(answer) + 8)
