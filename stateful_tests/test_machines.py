"""The Hypothesis state machines on each target that is known to be good."""

from kvproof.testing import machine_tests

test_spec = machine_tests("spec")
test_builtin = machine_tests("builtin", runs=3)
test_plain = machine_tests("plain")
