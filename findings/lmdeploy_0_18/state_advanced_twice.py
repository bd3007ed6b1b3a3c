"""A preemption drops the token in flight, and keeps the state that has already taken it in."""

import asyncio

from cpu_engine import first_difference, generate, new_engine, on_its_own, report


async def main():
    engine = new_engine(blocks=3, has_states=True)
    requests = [([1] * 40, 40), ([2] * 40, 25)]
    answers = [generate(engine, session, *request) for session, request in enumerate(requests)]
    for request, tokens in zip(requests, await asyncio.gather(*answers), strict=True):
        expected = await on_its_own(*request, has_states=True)
        if (at := first_difference(tokens, expected)) is not None:
            return f"BUG: a request that was preempted goes wrong at token {at}"
    return None


report(main())
