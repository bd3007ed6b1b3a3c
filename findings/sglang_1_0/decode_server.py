"""A decode server, whose prefill server at once writes the right marks where it is told to."""

from types import SimpleNamespace

import cpu_server
from sglang.srt.disaggregation import decode
from sglang.srt.disaggregation.base import KVArgs, KVPoll
from sglang.srt.disaggregation.fake import FakeKVManager, FakeKVReceiver


class DecodeServer(cpu_server.Server):
    def __init__(self, model, **arguments):
        self.orders = []  # Each request's id and prompt. Its place is its room, from 1.
        arguments = {"num_reserved_decode_tokens": 2, **arguments}
        super().__init__(
            model, disaggregation_mode="decode", disaggregation_transfer_backend="nixl", **arguments
        )

    def ask(self, rid, prompt, answer):
        self.orders.append((rid, prompt))
        room = len(self.orders)
        super().ask(rid, prompt, answer, bootstrap_host="p", bootstrap_port=1, bootstrap_room=room)


class Manager(FakeKVManager):
    prefill_info_table = {"p:1": SimpleNamespace(dp_size=1)}  # noqa: RUF012


class Receiver(FakeKVReceiver):
    slow_rooms = ()  # Their transfers do not end while they are listed.

    def __init__(self, mgr, bootstrap_addr, bootstrap_room):
        super().__init__(mgr, bootstrap_addr, bootstrap_room)
        self.room = bootstrap_room

    def poll(self):
        state = super().poll()
        is_held_up = state == KVPoll.Success and self.room in self.slow_rooms
        return KVPoll.Transferring if is_held_up else state

    def send_metadata(self, pages, index, others, decode_prefix_len):
        super().send_metadata(pages)
        server = cpu_server.Runner.server
        runner, page = server.tp_worker.model_runner, server.page_size
        rid, prompt = server.orders[self.room - 1]
        layers = [*runner.layers()]
        if server.draft_worker:
            layers += server.draft_worker.draft_worker.draft_runner.layers()
        for name, marks, *_ in layers:
            given, first = pages, decode_prefix_len
            if name == "window":  # Its pages are the prompt's last.
                given = others[0]
                first = (-(-len(prompt) // page) - len(given)) * page
            for at in range(first, len(prompt)):
                slot = given[(at - first) // page] * page + at % page
                marks[slot] = cpu_server.mark(server.texts[rid][: at + 1 + (name == "draft")])
        if server.is_hybrid_ssm:
            runner.states()[int(others[0][0])] = len(prompt)
        server.disagg_metadata_buffers.bootstrap_room[index, 0] = self.room
        server.disagg_metadata_buffers.output_ids[index, 0] = server.texts[rid][len(prompt)]


CLASSES = {"KVARGS": KVArgs, "MANAGER": Manager, "RECEIVER": Receiver}
decode.get_kv_class = lambda backend, kind: CLASSES[kind.name]
