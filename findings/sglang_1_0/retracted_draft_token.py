"""When a retracted request is chunked inside its output, the drafter is fed a fresh sample."""

import sys

from cpu_server import LLAMA, Server, eagle
from sglang.srt.managers.io_struct import ContinueGenerationReqInput, PauseGenerationReqInput

server = Server(LLAMA, max_total_tokens=256, context_length=128, chunked_prefill_size=8, **eagle(1))
server.ask("A", [1] * 7, [2] * 40)
server.run(12)
written = 7 + len(server.outputs["A"])
server.inbox += [PauseGenerationReqInput(mode="retract")]
server.inbox += [ContinueGenerationReqInput(torch_empty_cache=False)]
# Unless the temperature is 0, the model need not sample the same token again.
predict = server.predict
server.predict = lambda rid, position: 3 if position < written else predict(rid, position)
server.run(10)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
