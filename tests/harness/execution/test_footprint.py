from collections import deque

import numpy as np
import pytest
import torch

from kvproof.harness.execution.footprint import footprint_of


@pytest.mark.parametrize("zeros", [np.zeros, lambda size: torch.zeros(size, dtype=torch.float64)])
def test_views_count_their_whole_buffer_once(zeros):
    buffer = zeros(1000)
    assert footprint_of([buffer[:1], buffer[1:2]]).buffer_bytes == 8000


def test_code_and_its_globals_are_left_out():
    assert footprint_of([np, footprint_of, dict]) == (3, 0)


def test_a_log_counts_only_if_it_can_grow_for_ever():
    assert footprint_of([deque(range(50), maxlen=10_000)]).references == 1
    assert footprint_of([deque(range(50))]).references > 50


def test_what_traces_a_waiting_generator_is_not_the_target_s():
    def waits():
        yield

    generator = waits()
    next(generator)
    generator.gi_frame.f_trace = list(range(10_000)).append
    assert footprint_of([generator]).references < 100
