"""SGLang's own Scheduler, with its worker, HiCache and storage, on a simulated device."""

from collections.abc import Mapping

from kvproof import Target
from kvproof.kit import UsageError
from kvproof.targets.engines.origin import origin_of
from kvproof.targets.engines.releases import is_older
from kvproof.targets.engines.sglang.imports import prepare_imports
from kvproof.targets.engines.sglang.server.options import MEANINGS
from kvproof.targets.engines.sglang.server.rules import declared_rules
from kvproof.targets.engines.sglang.tested import ENGINE

OPTION_MEANINGS = MEANINGS

_OLDEST_SERIES = "1.0"
_SOURCES = (
    "managers.scheduler",
    "managers.schedule_batch",
    "managers.schedule_policies",
    "managers.scheduler_components.batch_result_processor",
    "managers.scheduler_components.prefill_admission",
    "managers.scheduler_components.request_retirer",
    "managers.cache_controller",
    "mem_cache.allocation",
    "mem_cache.common",
    "mem_cache.unified_radix_cache",
    "mem_cache.unified_cache",
    "mem_cache.hybrid_cache.hybrid_cache_controller",
    "disaggregation.decode",
    "session",
)

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the installed SGLang's scheduler as a Scheduler, or raise `UsageError`."""
    with ENGINE.loading():
        _refuse_an_old_release()
        prepare_imports()
        installed = ENGINE.installed_release()
        from kvproof.targets.engines.sglang.server.scheduler import SglangScheduler
        from kvproof.targets.engines.sglang.server.trial import try_deployments

        try_deployments(is_tested=installed.is_tested)
    return Target(
        scheduler=SglangScheduler,
        rules=declared_rules(installed.release),
        versions={"SGLang": installed.version},
        notices=installed.notices,
        sources=tuple(f"sglang.srt.{module}" for module in _SOURCES),
    )


def _refuse_an_old_release() -> None:
    version = origin_of(ENGINE.module).version
    if is_older(version, than=_OLDEST_SERIES):
        raise UsageError(
            f"sglang-scheduler does not run on SGLang {version}: before {_OLDEST_SERIES}, its"
            f" overlap loop cannot be turned one pass at a time. {ENGINE.advice()}"
        )
