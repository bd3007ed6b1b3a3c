"""TokenSpeed's C++ scheduler and cache, with its host tier, on a simulated device."""

import os
from collections.abc import Mapping

from kvproof import Config, Target
from kvproof.targets.engines.drawn_options import meanings_of
from kvproof.targets.engines.instant_device import try_a_loop
from kvproof.targets.engines.tokenspeed.tested import ENGINE, OPTION_TABLE, RULES

OPTION_MEANINGS = meanings_of(OPTION_TABLE)

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the installed release as a Scheduler, or raise `UsageError`."""
    os.environ.setdefault("SPDLOG_LEVEL", "off")  # It logs each retraction to standard output.
    with ENGINE.loading():
        installed = ENGINE.installed_release()
        factory = installed.adapter.TokenSpeedScheduler
        try_a_loop(
            factory(Config(4, 8, host_blocks=8, options={"snapshots": "ample"})),
            is_tested=installed.is_tested,
        )
    return Target(
        scheduler=factory,
        rules=RULES,
        versions={"TokenSpeed": installed.version},
        notices=installed.notices,
        sources=(ENGINE.module,),
    )
