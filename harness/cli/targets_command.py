"""`kvproof targets`."""

import json
from argparse import Namespace

from kvproof.harness.cases.case import Verdict
from kvproof.harness.execution.registry import list_targets


def run(arguments: Namespace) -> Verdict:
    """List every registered target, and mark those whose engine is not installed."""
    listings = list(list_targets())
    if arguments.json:
        values = [{**listing._asdict(), "available": not listing.missing} for listing in listings]
        print(json.dumps(values, indent=2))
        return "pass"
    width = max((len(listing.name) for listing in listings), default=0)
    for listing in listings:
        note = " [not installed]" if listing.missing else ""
        print(f"{listing.name:{width}}  {listing.summary}{note}")
    return "pass"
