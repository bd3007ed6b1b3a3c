"""Two prompts differ in their first image. One is given the text block that the other computed."""

import sys

from setup_core import run_until_idle, start
from setup_more import admission, submit_with
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager

engine = start(["full"], blocks=12, length=64)
# The stand-in model has no encoder, and so no budget for one.
engine.scheduler.max_num_encoder_input_tokens = 64
engine.scheduler.encoder_cache_manager = EncoderCacheManager(64)
place = PlaceholderRange(offset=0, length=16)
for name, image in ("cat", "cat"), ("dog", "dog"), ("dog again", "dog"):
    feature = MultiModalFeatureSpec(None, modality="image", identifier=image, mm_position=place)
    submit_with(engine, name, range(33), mm_features=[feature])
    assert run_until_idle(engine)
assert admission(engine, "dog again").num_computed_tokens == 32
block = admission(engine, "dog again").block_ids[0][1]
if block == admission(engine, "cat").block_ids[0][1]:
    sys.exit(f"BUG: a prompt with the dog reuses block {block}, which was computed after the cat")
