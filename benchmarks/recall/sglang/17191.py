"""A node of one token keeps the whole tensor of the long node that it was split from."""

import sys

from cpu_server import LLAMA, Server
from setup_scripts import serve, use_python_core
from sglang.srt.mem_cache.base_prefix_cache import EvictParams
from sglang.srt.mem_cache.unified_cache.component_type import ComponentType

use_python_core()
server = Server(LLAMA, max_total_tokens=64, context_length=32)
serve(server, "A", [1] * 16, [1])
serve(server, "B", [1, 2], [1])
server.tree_cache.evict(EvictParams(num_tokens=15))
[shared] = server.tree_cache.root_node.children.values()
slots = shared.component(ComponentType.FULL).value
if (kept := slots.untyped_storage().nbytes()) > slots.nbytes:
    sys.exit(f"BUG: the node keeps {kept} bytes, and needs {slots.nbytes}")
