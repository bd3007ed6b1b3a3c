"""No chunk may be as long as an image, and an image may not be cut."""

import sys

from setup_core import run_until_idle, start
from setup_media import add_encoder, submit_with_image

scheduling = {"disable_chunked_mm_input": True, "long_prefill_token_threshold": 16}
engine = start(["full"], 40, length=128, scheduling=scheduling)
add_encoder(engine, image_tokens=32)
for name in "AB":  # The threshold is lifted for a request that is alone.
    submit_with_image(engine, name, before=4, image_tokens=32, after=4)
if not run_until_idle(engine):
    computed = [request.num_computed_tokens for request in engine.scheduler.requests.values()]
    sys.exit(f"BUG: an idle engine stops at tokens {computed} of two prompts of 40")
