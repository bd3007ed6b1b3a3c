"""A copy to the host ends so many turns after it starts, and at once if it is waited for."""

import torch


class LateBackups:
    """Make one before the server, and run the server through it."""

    def __init__(self, late_turns):
        self.turn = 0

        def record(event, *_):
            event.turn = self.turn

        torch.cpu.Event.record = record
        torch.cpu.Event.query = lambda event: self.turn >= event.turn + late_turns

    def run(self, server, turns):
        for _ in range(turns):
            server.run(1)
            self.turn += 1
