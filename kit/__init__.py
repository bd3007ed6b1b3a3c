"""What an adapter needs to run an engine's own loop on a CPU. docs/own-loop.md is the guide.

The names in `__all__` are public. Importing it imports neither torch nor the harness.
"""

from kvproof.kit.event_loop import SteppedLoop
from kvproof.kit.inert import INERT, Inert, Swap, swapped
from kvproof.kit.stand_ins import stand_in_for, stand_in_module
from kvproof.kit.torch_memory import cpu_memory
from kvproof.kit.torch_streams import Streams
from kvproof.reference.device import COMPUTE, Device, Draft, Layers, Output, Ticket
from kvproof.reference.target import FlagEffect, UsageError
from kvproof.reference.vocabulary import GroupKind, InjectedFault, Tier

__all__ = [
    "COMPUTE",
    "INERT",
    "Device",
    "Draft",
    "FlagEffect",
    "GroupKind",
    "Inert",
    "InjectedFault",
    "Layers",
    "Output",
    "SteppedLoop",
    "Streams",
    "Swap",
    "Ticket",
    "Tier",
    "UsageError",
    "cpu_memory",
    "stand_in_for",
    "stand_in_module",
    "swapped",
]
