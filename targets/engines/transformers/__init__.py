"""The continuous batching of Hugging Face transformers, in its own loop on a simulated device."""

import logging
from collections.abc import Mapping

from kvproof import Config, Target
from kvproof.targets.engines.drawn_options import meanings_of
from kvproof.targets.engines.instant_device import try_a_loop
from kvproof.targets.engines.transformers.tested import ENGINE, OPTION_TABLE, RULES

OPTION_MEANINGS = meanings_of(OPTION_TABLE)

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the installed release's manager as a Scheduler, or raise `UsageError`."""
    with ENGINE.loading():
        installed = ENGINE.installed_release()
        logging.getLogger("ContinuousBatchingLogger").setLevel(logging.CRITICAL)
        factory = installed.adapter.TransformersScheduler
        try_a_loop(factory(Config(4, 8)), is_tested=installed.is_tested)
        try_a_loop(
            factory(Config(4, 8, host_blocks=2, options={"async": True})),
            is_tested=installed.is_tested,
        )
    return Target(
        scheduler=factory,
        rules=RULES,
        versions={"transformers": installed.version},
        notices=installed.notices,
        sources=("transformers.generation.continuous_batching",),
    )
