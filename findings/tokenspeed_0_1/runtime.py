"""Build TokenSpeed's scheduler, and serve a request on it as its runtime would, with no model."""

import os

os.environ["SPDLOG_LEVEL"] = "off"

import tokenspeed_scheduler as ts

PLANS_MAX = 1000


def start(*, page, parents, budget, window=None, packing=1, **settings):
    config = ts.SchedulerConfig()
    config.prefix_granularity = page
    config.num_device_pages = parents + 1
    config.disable_l2_cache = True
    config.num_snapshot_pages = 1
    config.max_scheduled_tokens = budget
    config.max_batch_size = 4
    kinds = [("full", ts.AttnKind.Full, None)]
    if window:
        kinds.append(("window", ts.AttnKind.SlidingWindow, window))
    config.cache_groups = [
        ts.CacheGroupConfig(name, page // packing, parents * packing + 1, kind, tokens, packing)
        for name, kind, tokens in kinds
    ]
    for name, value in settings.items():
        setattr(config, name, value)
    return ts.Scheduler(config)


def event(kind, **fields):
    made = kind()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def serve(scheduler, name, prompt, max_tokens=1, overlap=False):
    """Return the request's hit, or None if it does not finish."""
    spec = event(ts.RequestSpec, request_id=name, tokens=prompt, max_new_tokens=max_tokens)
    scheduler.submit_requests([spec])
    hit, generated, in_flight = None, 0, []
    for _ in range(PLANS_MAX):
        plan, events = scheduler.next_execution_plan(), ts.ExecutionEvent()
        for operation in plan.cache:
            done = getattr(ts.Cache, type(operation).__name__.replace("Op", "DoneEvent"))
            for op_id in operation.op_ids:
                events.add_event(event(done, op_id=op_id))
        launched = [batch for batch in plan.forward if batch.request_ids]
        landed, in_flight = (in_flight, launched) if overlap else (launched, [])
        for batch in landed:
            is_prefill = batch.num_extends() > 0
            if hit is None:
                hit = batch.extend_prefix_lens[0]
            end = batch.extend_prefix_lens[0] + batch.input_lengths[0] if is_prefill else None
            tokens = [] if is_prefill and end < len(prompt) else [9]
            generated += len(tokens)
            events.add_event(event(ts.ForwardEvent.ExtendResult, request_id=name, tokens=tokens))
            if tokens and generated == max_tokens:
                events.add_event(event(ts.ForwardEvent.Finish, request_id=name))
        scheduler.advance(events)
        if generated >= max_tokens and not in_flight:
            return hit
    return None
