"""LMDeploy's PyTorch engine: its paging scheduler, under its own asyncio loop."""

from collections.abc import Mapping

from kvproof import Config, Target
from kvproof.kit import stand_in_for
from kvproof.targets.engines.drawn_options import meanings_of
from kvproof.targets.engines.instant_device import try_a_loop
from kvproof.targets.engines.lmdeploy.tested import ENGINE, OPTION_TABLE, RULES

OPTION_MEANINGS = meanings_of(OPTION_TABLE)

_SOURCES = ("paging", "engine.engine_loop", "engine.inputs_maker", "strategies.ar")

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the installed release's engine as a Scheduler, or raise `UsageError`."""
    with ENGINE.loading():
        stand_in_for("xgrammar")
        installed = ENGINE.installed_release()
        factory = installed.adapter.LmdeployScheduler
        try_a_loop(
            factory(Config(4, 8, options={"prefill_blocks": 1})), is_tested=installed.is_tested
        )
    return Target(
        scheduler=factory,
        rules=RULES,
        versions={"LMDeploy": installed.version},
        notices=installed.notices,
        sources=tuple(f"lmdeploy.pytorch.{module}" for module in _SOURCES),
    )
