"""The prefill server that a decode server takes its KV from, in place of the transfer engine."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from sglang.srt.disaggregation import decode
from sglang.srt.disaggregation.base import KVArgs, KVPoll
from sglang.srt.disaggregation.fake import FakeKVManager, FakeKVReceiver
from sglang.srt.disaggregation.utils import KVClassType

from kvproof import NO_SLOT, Config, Work
from kvproof.kit import Streams, Swap, Ticket
from kvproof.targets.engines.blocks import blocks_needed
from kvproof.targets.engines.sglang.server.names import name_of

HOST, PORT = "prefill", 1


class _Order(NamedTuple):
    """What the prefill server is to compute."""

    request: str
    length: int
    samples: bool


class PrefillServer:
    """It writes where the decode server says, and goes on even if the request is aborted."""

    def __init__(self, config: Config, streams: Streams) -> None:
        self.config = config
        self.streams = streams
        self.metadata: Any = None  # The decode server's buffers, into which a first token goes.
        self.next_order: _Order | None = None
        self.transfers: dict[int, Ticket] = {}  # By room, until the decode server is done.
        self._rooms = 0

    def swaps(self) -> list[Swap]:
        """Return what makes SGLang use it."""
        classes = {
            KVClassType.KVARGS: KVArgs,
            KVClassType.MANAGER: lambda *arguments: _Manager(self, *arguments),
            KVClassType.RECEIVER: _Receiver,
        }
        return [(decode, "get_kv_class", lambda backend, kind: classes[kind])]

    def take_order(self, request: str, length: int) -> dict[str, Any]:
        """Hear of a request from the router, and return the fields that lead its twin here."""
        self._rooms += 1
        self.next_order = _Order(request, length, samples=True)
        return {"bootstrap_host": HOST, "bootstrap_port": PORT, "bootstrap_room": self._rooms}


class _Manager(FakeKVManager):  # type: ignore[misc]
    enable_deferred_decode_kv_release = supports_deferred_decode_kv_release = True

    def __init__(self, server: PrefillServer, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.server = server
        self.prefill_info_table = {f"{HOST}:{PORT}": SimpleNamespace(dp_size=1)}

    def submit_prefill_recompute(self, receiver: "_Receiver", request: Mapping[str, Any]) -> None:
        """Compute a retracted request again."""
        receiver.order = _Order(name_of(request["rid"]), len(request["input_ids"]), samples=False)
        receiver.start_if_ready()

    def is_abort_release_safe(self, room: int, *_: object) -> bool:
        transfer = self.server.transfers.get(room)
        return transfer is None or transfer.is_done()

    def clear_deferred_abort_state(self, room: int) -> None:
        pass


class _Receiver(FakeKVReceiver):  # type: ignore[misc]
    conclude_state: Any
    bootstrap_infos = (HOST,)

    def __init__(self, mgr: _Manager, bootstrap_addr: str, bootstrap_room: int) -> None:
        super().__init__(mgr, bootstrap_addr, bootstrap_room)
        self._server = server = mgr.server
        self._room = bootstrap_room
        self._destination: tuple[int, list[list[int]]] | None = None
        self.order, server.next_order = server.next_order, None

    def send_metadata(
        self, pages: Any, metadata_index: int, other_groups: Any, decode_prefix_len: int
    ) -> None:
        # SGLang has just read these indices back from the device, which waits for its stream.
        self._server.streams.current.synchronize()
        kinds = [kind.value for kind in self.kv_mgr.kv_args.state_types]
        given = dict(zip(kinds, other_groups, strict=True))
        tables = [pages, *(given[kind] for kind in ("swa", "mamba") if kind in given)]
        self._destination = decode_prefix_len, [[int(each) for each in table] for table in tables]
        self._metadata_index = metadata_index
        self.start_if_ready()

    def start_if_ready(self) -> None:
        """Begin the transfer once both what to send and where to are known."""
        if self.order and self._destination:
            start, tables = self._destination
            name, end, samples = self.order
            slots = _slots(self._server.config, tables, start, end)
            first = min(start, end - 1)  # A state is sent even if all else is a hit.
            work = Work(name, first, end - first, slots, samples=samples)
            self._server.transfers[self._room] = self._server.streams.device.load(work)

    def poll(self) -> Any:
        transfer = self._server.transfers.get(self._room)
        if self.conclude_state is None and transfer and transfer.is_done():
            self.conclude_state = KVPoll.Failed if transfer.has_failed else self._succeed(transfer)
        if self.conclude_state is not None:
            return self.conclude_state
        return KVPoll.Transferring if self._destination else KVPoll.WaitingForInput

    def failure_exception(self) -> None:
        """Raise, as a real one does, only if the transfer is what failed."""
        if self.conclude_state == KVPoll.Failed:
            raise ConnectionError("the transfer failed")

    def ensure_abort_notified(self, **_: object) -> None:
        self.abort_notified = True

    def clear(self) -> None:
        self._server.transfers.pop(self._room, None)

    def _succeed(self, transfer: Ticket) -> Any:
        assert self.order is not None
        buffers, index = self._server.metadata, self._metadata_index
        buffers.bootstrap_room[index, 0] = self._room
        if self.order.samples:
            (token,) = self._server.streams.device.fetch(transfer)[self.order.request]
            buffers.output_ids[index, 0] = token
        return KVPoll.Success


def _slots(config: Config, tables: Sequence[list[int]], start: int, end: int) -> list[list[int]]:
    """Full attention gets its pages from `start` on, a window its last ones, and a state one."""
    size, groups = config.block_size, []
    for group, table in zip(config.groups, tables, strict=True):
        if group.kind == "state":
            groups.append([NO_SLOT] * (end - 1) + table)
            continue
        pages_left_out = blocks_needed(end, size) - len(table)
        first = start if group.kind == "full" else pages_left_out * size
        slots = [page * size + offset for page in table for offset in range(size)]
        groups.append([NO_SLOT] * first + slots[: end - first])
    return groups
