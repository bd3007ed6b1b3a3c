"""A request that wants no output joins the worker's batch, and not the scheduler's."""

from cpu_engine import generate, new_engine, on_its_own, report


async def main():
    engine = new_engine(blocks=4)
    assert await generate(engine, 1, [1] * 3, 0) == []
    tokens, expected = await generate(engine, 2, [2, 3], 5), await on_its_own([2, 3], 5)
    if tokens != expected:
        return f"BUG: the next request decodes from the other's row: {tokens}, for {expected}"
    return None


report(main())
