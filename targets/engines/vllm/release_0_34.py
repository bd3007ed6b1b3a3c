"""What is particular to vLLM 0.34: a `ManagerAdapter`. Its manager is called as that of 0.30 is."""

from kvproof.targets.engines.vllm import release_0_30

REQUEST_ARGUMENTS = release_0_30.REQUEST_ARGUMENTS
EVENTS_NAME_GROUPS = release_0_30.EVENTS_NAME_GROUPS

build_manager = release_0_30.build_manager
begin_step = release_0_30.begin_step
look_up = release_0_30.look_up
