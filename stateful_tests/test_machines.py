"""The Hypothesis state machines on each target that is known to be good.

Other tests give the swarm its long runs, so here it stops once it has reached everything.
"""

import pytest

from kvproof.testing import machine_tests

test_builtin = machine_tests("builtin", runs=1, ops=1)
test_manager = pytest.mark.long(machine_tests("builtin-manager", runs=1, ops=1))
test_plain = pytest.mark.long(machine_tests("plain", runs=1, ops=1))
test_builtin_further = pytest.mark.soak(machine_tests("builtin", ops=1))
test_plain_further = pytest.mark.soak(machine_tests("plain", runs=1, ops=1))
test_spec = pytest.mark.soak(machine_tests("spec", ops=1))
