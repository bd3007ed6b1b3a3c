"""A checkpoint is filed under the tokens that the host has, while one more is in flight."""

from cpu_engine import BLOCK, generate, new_engine, on_its_own, report


async def main():
    engine = new_engine(
        blocks=64,
        has_states=True,
        enable_prefix_caching=True,
        prefix_cache_state_budget=4,
        prefix_cache_decode_state_interval=BLOCK,
    )
    first_turn = [1] * 40
    second_turn = first_turn + await generate(engine, 1, first_turn, 30) + [2]
    tokens = await generate(engine, 2, second_turn, 5)
    expected = await on_its_own(second_turn, 5, has_states=True)
    if tokens != expected:
        return f"BUG: the second turn gets {tokens}, and on a new engine {expected}"
    return None


report(main())
