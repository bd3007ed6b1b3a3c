"""An engine's asyncio tasks run only when they are told to, and a sleep takes no time."""

import asyncio

import pytest

from kvproof.kit import SteppedLoop


def test_a_task_runs_until_it_waits_and_goes_on_when_it_has_input():
    loop, queue, seen = SteppedLoop(), asyncio.Queue(), []

    async def consume():
        while True:
            seen.append(await queue.get())

    loop.create_task(consume())
    queue.put_nowait(1)
    assert seen == []
    loop.run_until_blocked()
    queue.put_nowait(2)
    assert seen == [1]
    loop.run_until_blocked()
    assert seen == [1, 2]


def test_timers_end_one_at_a_time_and_in_order():
    loop, woken = SteppedLoop(), []

    async def sleep(seconds):
        await asyncio.sleep(seconds)
        woken.append(asyncio.get_running_loop().time())

    for seconds in (3600, 60):
        loop.create_task(sleep(seconds))
    loop.run_until_blocked()
    for expected in ([60], [60, 3600]):
        assert loop.skip_to_next_timer()
        loop.run_until_blocked()
        assert woken == expected
    assert not loop.skip_to_next_timer()


def test_a_timeout_that_was_not_needed_is_no_timer():
    loop, event = SteppedLoop(), asyncio.Event()
    waiting = loop.create_task(asyncio.wait_for(event.wait(), 5))
    loop.run_until_blocked()
    event.set()
    loop.run_until_blocked()
    assert (waiting.result(), loop.skip_to_next_timer()) == (True, False)


@pytest.mark.parametrize("is_task", [True, False])
def test_what_a_task_or_a_callback_raises_comes_out(is_task):
    def fail():
        raise KeyError("lost")

    async def start():
        if is_task:
            fail()
        asyncio.get_running_loop().call_soon(fail)

    loop = SteppedLoop()
    loop.create_task(start())
    with pytest.raises(KeyError, match="lost"):
        loop.run_until_blocked()


def test_an_error_that_another_task_awaits_is_that_task_s_to_handle():
    async def fail():
        raise KeyError("handled")

    async def supervise():
        try:
            await asyncio.create_task(fail())
        except KeyError:
            return "went on"

    loop = SteppedLoop()
    supervisor = loop.create_task(supervise())
    loop.run_until_blocked()
    assert supervisor.result() == "went on"
