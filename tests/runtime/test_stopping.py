"""A run that does not end can be left."""

import _thread
import signal
import threading

import pytest
import torch

from exporter.runtime import RunTimeout, Session
from tests.support.handmade import handmade

WHILE_TRUE = """
    y = Loop("", going, x) <body = body (int64 i, bool go, float t) => (bool again, float u) {
        again = Identity(go)
        u = Neg(t)
    }>
"""
ENDLESS = {"going": torch.tensor(True), "x": torch.tensor(1.0)}


@pytest.fixture
def session():
    return Session(handmade("(bool going, float x) => (float y)", WHILE_TRUE).SerializeToString())


def test_it_is_given_up_and_the_session_stays_usable(session):
    threads = threading.active_count()
    with pytest.raises(RunTimeout):
        session.run(ENDLESS, seconds=0.1)
    assert threading.active_count() == threads
    assert session.run(ENDLESS | {"going": torch.tensor(False)}) == [1]


def test_ctrl_c_stops_it(session, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    timer = threading.Timer(0.2, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        session.run(ENDLESS)
    timer.join()
