"""A preempted request keeps its blocks, and its next hit goes after them. It writes into that."""

import asyncio

from cpu_engine import first_difference, generate, new_engine, on_its_own, report


async def main():
    prompt, max_tokens = list(range(50)), 150
    expected = await on_its_own(prompt, max_tokens)
    for blocks in range(5, 8):
        engine = new_engine(blocks=blocks, enable_prefix_caching=True)
        twins = [generate(engine, session, prompt, max_tokens) for session in (1, 2)]
        for tokens in await asyncio.gather(*twins):
            if (at := first_difference(tokens, expected)) is not None:
                return (
                    f"BUG: in {blocks} blocks, one of two equal requests goes wrong at token {at}"
                )
    return None


report(main())
