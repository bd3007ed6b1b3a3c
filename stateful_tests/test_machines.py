"""The Hypothesis state machines on each target that is known to be good.

Other tests give the swarm its long runs, so here it stops once it has reached everything.
"""

from kvproof.testing import machine_tests

test_spec = machine_tests("spec", ops=1)
test_builtin = machine_tests("builtin", runs=3, ops=1)
test_plain = machine_tests("plain", ops=1)
