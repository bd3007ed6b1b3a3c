"""What the Mamba layers of a step read and write, by the rules of SGLang's own kernels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kvproof import NO_SLOT, Config, Copy, Work
from kvproof.kit import Streams, Ticket
from kvproof.targets.engines.sglang.server.options import has_group, mamba_chunk


class States:
    """A request has one slot, updated in place. A step may also keep one state in another slot."""

    def __init__(self, config: Config, streams: Streams) -> None:
        self._streams = streams
        self._has_states = has_group(config, "state")
        self._group = len(config.groups) - 1
        self._chunk = mamba_chunk(config)
        self._verified: list[tuple[int, range]] = []  # Each request's own slot, and its drafts'.

    def launch_with_states(self, runner: Any, batch: Any, work: Sequence[Work]) -> Ticket:
        """Launch a step whose work has every group's slots but the states'."""
        device = self._streams.device
        if not self._has_states:
            return device.step(work)
        own_slots = runner.req_to_token_pool.get_mamba_indices(batch.req_pool_indices).tolist()
        if batch.forward_mode.is_target_verify():
            past_the_pool = runner.req_to_token_pool.mamba_pool.size + 1
            return device.step(self._for_verifying(work, own_slots, past_the_pool))

        complete, copies = [], []
        for each, own, kept in zip(work, own_slots, self._kept(batch, work), strict=True):
            slots = _slots_to_read(each, own)
            slots[-1] = own
            if each.start == 0:
                device.read_blank(each.request, self._group, own)
            if kept and kept[0] == len(slots):
                copies.append(Copy(own, kept[1], 1, self._group))
            elif kept:
                slots[kept[0] - 1] = kept[1]
            complete.append(replace(each, slots=[*each.slots, slots]))
        step = device.step(complete)
        if copies:
            device.copy("a checkpoint", copies)
        return step

    def commit_drafts(
        self,
        last_correct_step_indices: Any,
        mamba_track_indices: Any,
        mamba_steps_to_track: Any,
        **_: object,
    ) -> None:
        """Move the state of each last accepted draft to its request's slot, and any to be kept."""
        accepted = zip(self._verified, last_correct_step_indices.tolist(), strict=True)
        copies = [Copy(drafts[step], own, 1, self._group) for (own, drafts), step in accepted]
        if mamba_track_indices is not None:
            steps, targets = mamba_steps_to_track.tolist(), mamba_track_indices.tolist()
            for (_own, drafts), step, target in zip(self._verified, steps, targets, strict=True):
                if step >= 0 and target >= 0:
                    copies.append(Copy(drafts[step], target, 1, self._group))
        self._streams.device.copy("a state move", copies)

    def _for_verifying(
        self, work: Sequence[Work], own_slots: Sequence[int], first_spare: int
    ) -> list[Work]:
        """Each draft's state goes to a spare slot, until it is known which are accepted."""
        complete, self._verified = [], []
        for row, (each, own) in enumerate(zip(work, own_slots, strict=True)):
            first = first_spare + row * each.count
            drafts = range(first, first + each.count)
            slots = _slots_to_read(each, own)
            slots[-each.count :] = drafts
            self._verified.append((own, drafts))
            complete.append(replace(each, slots=[*each.slots, slots]))
        return complete

    def _kept(self, batch: Any, work: Sequence[Work]) -> list[tuple[int, int] | None]:
        """Return, for each request, the length after which a state is kept, and its slot.

        A prefill has states only at its end, and at whole chunks from its own start.
        """
        kept: list[tuple[int, int] | None] = [None] * len(work)
        if batch.mamba_track_mask is None:
            return kept
        targets = batch.mamba_track_indices.tolist()
        for row, is_tracked in enumerate(batch.mamba_track_mask.tolist()):
            if not is_tracked:
                continue
            start, count = work[row].start or 0, work[row].count
            if not batch.forward_mode.is_decode():
                asked = int(batch.mamba_track_seqlens[row]) - start
                if past_a_chunk := asked % self._chunk:
                    count = asked - past_a_chunk
            kept[row] = (start + count, targets[row])
        return kept


def _slots_to_read(work: Work, own: int) -> list[int]:
    start = work.start or 0
    slots = [NO_SLOT] * (start + work.count)
    if start:
        slots[start - 1] = own
    return slots
