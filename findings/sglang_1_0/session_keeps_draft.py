"""A streaming session keeps the KV of a rejected draft as that of its turn's last token."""

import sys

from cpu_server import LLAMA, Runner, Server, eagle
from sglang.srt.managers.io_struct import OpenSessionReqInput, SessionParams

execute = Runner.execute


def with_wrong_drafts(runner, batch, **_):
    output = execute(runner, batch)
    if runner.is_draft_worker:
        output.next_token_logits = output.next_token_logits.roll(1, dims=1)
    return output


Runner.execute = with_wrong_drafts
server = Server(
    LLAMA, max_total_tokens=256, context_length=128, enable_streaming_session=True, **eagle(1)
)
server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id="s", streaming=True))
server.ask("A", [1], [1, 1], session_params=SessionParams(id="s"))
server.run(8)
server.ask("B", [3], [1], history=[1] * 3, session_params=SessionParams(id="s"))
server.run(8)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
