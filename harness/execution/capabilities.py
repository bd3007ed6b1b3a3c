"""Find out which of the optional capabilities an instance has."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache

from kvproof.harness.cases.profile import methods_of
from kvproof.harness.execution import answers
from kvproof.reference.contracts import (
    CAPABILITIES,
    LOOP_CAPABILITIES,
    SCHEDULER_CAPABILITIES,
    Scheduler,
    Turns,
)
from kvproof.reference.target import UsageError

_METHODS_OF = {name: methods_of(protocol) for name, protocol in CAPABILITIES.items()}
_NAME_OF_NO_METHOD = "no_such_method"
# Engines often have methods of these names. They change nothing, so one call can try them out.
_QUERIES: Mapping[str, Callable[[object], object]] = {
    "audit": answers.as_flaws,
    "counters": answers.as_counters,
    "snapshot": answers.as_snapshot,
    "statistics": answers.as_statistics,
}


@lru_cache(maxsize=64)
def _capabilities_of_class(adapter: type) -> frozenset[str]:
    protocols = [*CAPABILITIES.items()]
    if issubclass(adapter, Turns):
        protocols += LOOP_CAPABILITIES.items()
    return frozenset(
        name
        for name, protocol in protocols
        if all(callable(getattr(adapter, method, None)) for method in methods_of(protocol))
    )


def capabilities_of(instance: object) -> frozenset[str]:
    """Add to its class's those that the instance has as attributes, or through `__getattr__`."""
    of_class = _capabilities_of_class(type(instance))  # type: ignore[arg-type]
    if "loop" in of_class:
        return of_class
    if has_method(instance, _NAME_OF_NO_METHOD):
        return of_class  # It answers to every name, so that an answer shows nothing.
    return frozenset(
        name
        for name, methods in _METHODS_OF.items()
        if all(has_method(instance, method) for method in methods)
        and (name in of_class or _is_meant_for_kvproof(instance, name))
    )


def scheduler_capabilities_of(instance: object) -> frozenset[str]:
    """Return those that only a scheduler may have."""
    names = {
        name
        for name, protocol in SCHEDULER_CAPABILITIES.items()
        if all(_implements(instance, method) for method in methods_of(protocol))
    }
    if has_method(instance, _NAME_OF_NO_METHOD) and not hasattr(type(instance), "submit_samples"):
        names.discard("samples")  # It answers to every name, and few engines have this one.
    return frozenset(names)


def _implements(instance: object, method: str) -> bool:
    """A subclass of `Scheduler` inherits an empty `abort` and an empty `clear`."""
    if not has_method(instance, method):
        return False
    function = getattr(getattr(instance, method), "__func__", None)
    return function is None or function is not vars(Scheduler).get(method)


def _is_meant_for_kvproof(instance: object, capability: str) -> bool:
    """An object behind an adapter may have a method of the same name for another purpose."""
    protocol = CAPABILITIES[capability]
    if any(mismatch(instance, protocol, method) for method in _METHODS_OF[capability]):
        return False
    if capability not in _QUERIES:
        return True
    try:
        _QUERIES[capability](getattr(instance, capability)())
    except Exception as error:  # Any but a wrong type comes again in a case, and is a finding.
        return not isinstance(error, UsageError)
    return True


def has_method(instance: object, name: str) -> bool:
    """Say whether the instance has something to call under this name."""
    try:
        return callable(getattr(instance, name, None))
    except Exception:  # A `__getattr__` may raise anything for a name that it lacks.
        return False


def mismatch(instance: object, protocol: type, name: str) -> str | None:
    """Say why a method cannot be called with the arguments that the protocol gives it."""
    parameters = list(inspect.signature(getattr(protocol, name)).parameters)
    try:
        inspect.signature(getattr(instance, name)).bind(*parameters[1:])  # All but `self`.
    except TypeError as error:
        return str(error)
    except ValueError:
        pass  # A native method may have no signature to inspect.
    return None
