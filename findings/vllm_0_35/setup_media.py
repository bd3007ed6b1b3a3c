"""Images for the engine of setup_core.py, whose model has no encoder."""

from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.sampling_params import SamplingParams
from vllm.v1.core import encoder_cache_manager as encoder
from vllm.v1.request import Request


def add_encoder(engine, image_tokens):
    """Do what the scheduler does for a model that takes images of this size."""
    settings, scheduler = engine.vllm_config, engine.scheduler
    budget, size = encoder.compute_mm_encoder_budget(
        settings.scheduler_config, {"image": image_tokens}
    )
    scheduler.max_num_encoder_input_tokens = budget
    scheduler.encoder_cache_manager = encoder.EncoderCacheManager.create_manager(
        cache_size=size, vllm_config=settings
    )


def submit_with_image(engine, name, before, image_tokens, after):
    """The prompt has so many tokens of text before the image, and after it."""
    place = PlaceholderRange(offset=before, length=image_tokens)
    image = MultiModalFeatureSpec(data=None, modality="image", identifier=name, mm_position=place)
    tokens, sampling = [7] * (before + image_tokens + after), SamplingParams(max_tokens=1)
    hasher = engine.request_block_hasher
    engine.add_request(
        Request(name, tokens, sampling, None, mm_features=[image], block_hasher=hasher)
    )
