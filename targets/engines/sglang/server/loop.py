"""SGLang's `Scheduler`, with queues for its sockets, and a way out of its loop after each turn."""

from collections import deque
from types import SimpleNamespace
from typing import Any

import torch
import zmq
from sglang.srt.managers import scheduler
from sglang.srt.managers.scheduler_components.ipc_channels import SchedulerIpcChannels

from kvproof.kit import Streams, Ticket
from kvproof.targets.engines.sglang.server.model import SimulatedModel
from kvproof.targets.engines.sglang.server.names import name_of


class _Inbox(deque[Any]):
    def recv_pyobj(self, flags: int = 0) -> Any:
        if not self:
            raise zmq.Again
        return self.popleft()


class _Outbox(list[Any]):
    def send_output(self, message: Any, *_: object) -> None:
        self.append(message)


class SteppedScheduler(scheduler.Scheduler):  # type: ignore[misc]
    """It overrides no decision. It tells the device what is fetched, and who is retracted."""

    last_batch: Any

    def __init__(self, arguments: Any, model: SimulatedModel, streams: Streams) -> None:
        self.inbox, self.outbox = _Inbox(), _Outbox()
        self._model = model
        self._streams = streams
        self._steps: dict[int, Ticket | None] = {}  # Until their results are processed.
        self._turns = 0
        super().__init__(arguments, SimpleNamespace(nccl_port=1, instance_id="kvproof"))
        self._war_barrier_enabled = True  # As on CUDA.
        self._hear_of_retractions()
        # A session whose close had to wait is reaped each second. Here a turn is a second.
        reap = self.session_controller.maybe_reap
        self.session_controller.maybe_reap = lambda now: reap(self._turns)

    def turn(self) -> None:
        """Make one pass of whichever event loop SGLang picks."""
        self.gracefully_exit = False
        self._last_batch_on_entry = self.last_batch
        with self.schedule_stream:
            scheduler.dispatch_event_loop(self)

    def take(self, *messages: Any) -> None:
        """Read messages now, as the next turn would before anything else."""
        self.inbox.extend(messages)
        with self.schedule_stream, torch.no_grad():
            self.ingest_requests()

    def increment_scheduler_iterations(self) -> None:
        """Each loop calls this at the top of a turn, just after it has looked at the flag."""
        self._turns += 1
        self.gracefully_exit = True
        self.last_batch = self._last_batch_on_entry  # One of the loops resets it as it is entered.

    def init_ipc_channels(self, ports: object) -> None:
        self.recv_from_tokenizer = self.inbox
        self.load_snapshot_writer = None
        self.ipc_channels = SchedulerIpcChannels(
            recv_from_tokenizer=self.inbox,
            send_to_tokenizer=self.outbox,
            send_to_detokenizer=self.outbox,
            send_metrics_from_scheduler=None,
        )

    def run_batch(self, batch: Any) -> Any:
        self._model.expect(batch)
        result = super().run_batch(batch)
        self._steps[batch.forward_iter] = self._model.last_step
        return result

    def process_batch_result(self, batch: Any, result: Any) -> None:
        if result.copy_done is None:  # Then it reads the tokens from the device, which waits.
            self._streams.current.synchronize()
        if step := self._steps.pop(batch.forward_iter):
            self._streams.device.fetch(step)
        super().process_batch_result(batch, result)

    def _hear_of_retractions(self) -> None:
        retract = self.request_retirer.retract

        def retracted(req: Any, **how: Any) -> Any:
            self._model.note_retraction(req)
            self._streams.device.preempted([name_of(req.rid)])
            return retract(req, **how)

        self.request_retirer.retract = retracted
