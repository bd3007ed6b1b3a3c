"""One pass over a trace as plain text."""

from collections.abc import Iterator, Mapping
from typing import Any

from kvproof.harness.cases.wording import counted


def trace_lines(run: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines for one item of `runs`, as `trace --json` gives it."""
    ratio = run["hit_tokens"] / max(run["prompt_tokens"], 1)
    yield (
        f"{run['verdict'].upper()}: {run['target']} at {run['capacity_tokens']:,} tokens:"
        f" {counted(run['requests'], 'request')},"
        f" {run['hit_tokens']:,} of {run['prompt_tokens']:,} prompt tokens reused ({ratio:.2%}),"
        f" {run['target_seconds']:.2f} s in the target"
    )
    tiers = [f"{tier} {tokens:,}" for tier, tokens in run["hit_tokens_by_tier"].items()]
    if len(tiers) > 1:
        yield f"  hits by tier: {', '.join(tiers)}"
    if run["output_tokens"]:
        yield f"  {run['output_tokens']:,} tokens generated, {run['preemptions']:,} preemptions"
    if run["too_long"]:
        yield f"  {run['too_long']:,} requests were longer than the cache, and are left out"
    for finding in run["findings"]:
        yield f"  {finding['property']}: {finding['message']}"
        yield from (f"    {frame}" for frame in finding["stack"])
