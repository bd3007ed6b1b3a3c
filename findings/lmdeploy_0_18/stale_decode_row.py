"""The only decoding request is preempted, stays in the batch, and decodes as it restarts."""

import asyncio

from cpu_engine import BLOCK, first_difference, generate, new_engine, on_its_own, report


async def main():
    engine = new_engine(blocks=8, max_prefill_token_num=BLOCK)
    scheduler, request = engine.scheduler, ([1] * 40, 200)
    decoding = asyncio.create_task(generate(engine, 1, *request))
    while scheduler.scheduler_tick < 100:
        await asyncio.sleep(0)
    long_prompt = asyncio.create_task(generate(engine, 2, [2] * (6 * BLOCK + 10), 1))
    while not any(each.session_id == 1 and not each.num_blocks for each in scheduler.waiting):
        await asyncio.sleep(0)  # Until the long prompt has taken the other's blocks.
    await engine.create_instance().async_cancel(2)
    await long_prompt
    tokens, expected = await decoding, await on_its_own(*request)
    if tokens != expected:
        at = first_difference(tokens, expected[: len(tokens)])
        return f"BUG: the request that was preempted goes wrong at token {at}"
    return None


report(main())
