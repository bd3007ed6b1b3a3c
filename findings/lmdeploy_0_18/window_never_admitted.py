"""With a sliding window no length is refused, though a chunk needs a block for every token."""

import asyncio

from cpu_engine import BLOCK, generate, new_engine, report


async def main():
    engine = new_engine(blocks=8, window=2 * BLOCK)
    too_long = asyncio.create_task(generate(engine, 1, [1] * 9 * BLOCK, 1))
    behind_it = asyncio.create_task(generate(engine, 2, [2], 1))
    ended, _ = await asyncio.wait([too_long, behind_it], timeout=3)
    if not ended:
        return "BUG: a prompt is neither refused nor run, and a prompt of one token waits behind it"
    return None


report(main())
