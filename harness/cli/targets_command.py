"""`kvproof targets`."""

import json
from argparse import Namespace

from kvproof.harness.cases.case import Verdict
from kvproof.harness.execution.registry import list_targets


def run(arguments: Namespace) -> Verdict:
    listings = list(list_targets())
    if arguments.json:
        print(
            json.dumps(
                [{**each._asdict(), "available": not each.missing} for each in listings], indent=2
            )
        )
        return "pass"
    width = max((len(listing.name) for listing in listings), default=0)
    for name, summary, missing in listings:
        print(f"{name:{width}}  {summary}{' [not installed]' if missing else ''}")
    return "pass"
