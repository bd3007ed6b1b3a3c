"""A prompt that is cancelled between chunks counts as decoding, on a worker with no such batch."""

import asyncio

from cpu_engine import BLOCK, generate, new_engine, report


async def main():
    engine = new_engine(blocks=256, max_prefill_token_num=BLOCK)
    first = asyncio.create_task(generate(engine, 1, [1] * 200 * BLOCK, 1))
    while engine.scheduler.scheduler_tick < 3:
        await asyncio.sleep(0)
    await engine.create_instance().async_cancel(1)
    await first
    await generate(engine, 2, [2], 1)
    if not engine.req_manager.is_loop_alive():
        return (
            f"BUG: the next request kills the loop: {engine.req_manager._loop_task.exception()!r}"
        )
    return None


report(main())
