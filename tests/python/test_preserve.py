import random
import signal
import threading

import numpy as np
import pytest
import torch

import exporter
from exporter.python.preserve import preserved, random_state_kept
from exporter.python.snapshot import Snapshot

DRAWS = [random.random, np.random.random, lambda: torch.rand(()).item()]


def test_ctrl_c_waits_until_the_model_is_restored(monkeypatch):
    weight, restore = torch.zeros(2), Snapshot.restore

    def interrupted(snapshot):
        signal.raise_signal(signal.SIGINT)
        return restore(snapshot)

    monkeypatch.setattr(Snapshot, "restore", interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), preserved(weight):
            weight.add_(1)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert weight.tolist() == [0, 0]


@pytest.mark.parametrize("draw", DRAWS)
def test_generators_are_rewound_in_the_only_thread(monkeypatch, draw):
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    with random_state_kept(lambda: False):
        first = draw()
    assert draw() == first


@pytest.mark.parametrize("draw", DRAWS)
def test_what_another_thread_draws_meanwhile_is_not_drawn_again(draw):
    drawn, asked, answered = [], threading.Semaphore(0), threading.Semaphore(0)

    def serve():
        while asked.acquire() and len(drawn) < 2:
            drawn.append(draw())
            answered.release()

    thread = threading.Thread(target=serve)
    thread.start()
    for _ in range(2):
        with random_state_kept(lambda: False), preserved():
            asked.release()
            answered.acquire()
    asked.release()
    thread.join()
    assert drawn[0] != drawn[1]


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
def test_the_models_own_draws_are_taken_back_beside_another_thread(monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    state = torch.get_rng_state()
    exporter.export(lambda x: x + torch.rand_like(x), torch.ones(3))
    assert torch.equal(state, torch.get_rng_state())
