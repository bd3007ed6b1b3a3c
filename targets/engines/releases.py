"""What the engines' adapters share: finding a release, and saying so when it cannot be used."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec

from kvproof.reference.contracts import Cache
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import Prompt


@dataclass(frozen=True)
class Engine:
    title: str
    module: str
    tested: tuple[str, ...]

    def advice(self) -> str:
        return (
            f"kvproof is tested with {self.title} {' and '.join(self.tested)}."
            " To install one with no CUDA, run"
            f" `python -m kvproof.targets.install {self.module}=={self.tested[0]}` after"
            " installing torch"
        )

    def missing(self) -> str | None:
        return None if find_spec(self.module) else f"{self.title} is not installed. {self.advice()}"

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Anything that goes wrong in here is a matter of installation, and never a finding."""
        if reason := self.missing():
            raise UsageError(reason)
        for name in ("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "OMP_NUM_THREADS"):
            os.environ.setdefault(name, "1")
        try:
            logging.disable()  # As they are imported, they warn of every extra that is absent.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"the installed {self.title} cannot be used: {type(error).__name__}: {error}."
                f" Its interface may have moved, or it may lack a dependency. {self.advice()}"
            ) from error
        finally:
            logging.disable(logging.NOTSET)


def try_every_call(cache: Cache) -> None:
    """For a release that is not tested, so that a moved interface shows before the search."""
    for request in "AB":
        cache.begin_step()
        cache.admit(request, Prompt([1, 2, 3]), 3)
        cache.slots(request, 0)
        cache.commit(request)
        cache.extend(request, [4])
        cache.commit(request)
        cache.release(request)
    cache.clear()
