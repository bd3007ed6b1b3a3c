"""A cache whose bug needs five options at one value each, as one case in 32,768 has them."""

from kvproof import Rules, Target
from kvproof.reference.cache import SpecCache

DIALS = dict.fromkeys("abcde", tuple(range(8)))


class Cache(SpecCache):
    def __init__(self, config):
        super().__init__(config)
        self.dials = config.options

    def release(self, request):
        if self.dials["a"] == 3:  # noqa: SIM102
            if self.dials["b"] == 1:  # noqa: SIM102
                if self.dials["c"] == 4:  # noqa: SIM102
                    if self.dials["d"] == 7:  # noqa: SIM102
                        if self.dials["e"] == 5:
                            raise RuntimeError("the lock is open")
        super().release(request)


target = Target(cache=Cache, rules=Rules(options=DIALS))
