"""A chunk must end at a Mamba checkpoint, and may not end inside the image that is there."""

import sys

from setup_core import run_until_idle, start
from setup_media import add_encoder, submit_with_image

engine = start(["full", "state"], 40, length=128, scheduling={"disable_chunked_mm_input": True})
add_encoder(engine, image_tokens=32)
submit_with_image(engine, "A", before=4, image_tokens=32, after=4)
if not run_until_idle(engine):
    computed = engine.scheduler.requests["A"].num_computed_tokens
    sys.exit(f"BUG: an idle engine stops at token {computed} of a prompt of 40")
