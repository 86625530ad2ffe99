import copy
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, ones, randn
from torch.utils.checkpoint import checkpoint

import exporter
from exporter.python.preserve import preserved
from tests.support.ops import check


class Net(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, torch.Tensor):
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def test_a_table_grown_in_forward():
    def positions(m, x):
        if len(x) > len(m.table):
            m.table = torch.arange(len(x)) * 2.0
        return x + m.table[: len(x)]

    for example in ("n=3", "n=9"):
        net = Net(positions, table=torch.arange(4) * 2.0)
        check(net, example, others=[(ones(2),), (ones(11),)])
        assert len(net.table) == 4


def test_an_attribute_rewritten_in_forward():
    def windowed(m, x):
        if len(x) < m.window:
            m.window = len(x)
        return x[: m.window] * m.window

    net = Net(windowed, window=4)
    check(net, "n=2", others=[(ones(7),)])
    assert net.window == 4


def test_a_scratch_buffer_is_written_with_traced_data_and_left_alone():
    def scratch(m, x):
        m.work[:] = 0
        m.work[1:] = x.sum(0)
        m.last = x * 2
        return m.work * 2

    net = Net(scratch, work=ones(4))
    check(net, "n, 3")
    assert torch.equal(net.work, ones(4))
    assert not hasattr(net, "last")


def accumulate(m, x):
    m.total += x.sum()
    return x + m.total


def remember(m, x):
    m.previous = x if m.previous is None else m.previous + x
    return m.previous


def tick(m, x):
    m.step = m.step + 1
    return x * m.step


@pytest.mark.parametrize(
    "function, name, start", [(accumulate, "total", ones(())), (remember, "previous", None), (tick, "step", ones(()))]
)
def test_state_carried_between_calls_is_refused_by_name(function, name, start):
    with pytest.raises(exporter.ExportError, match=rf"state=\['0.{name}'\]"):
        exporter.export(nn.Sequential(Net(function, **{name: start})), (ones(3),))


def test_a_counter_that_nothing_reads_is_no_state():
    def counted(m, x):
        m.calls += 1
        return x * 2

    check(Net(counted, calls=torch.zeros(())), "n")


def test_weights_that_the_model_writes_are_put_back():
    table = nn.Embedding(5, 3, max_norm=0.5)
    before = table.weight.clone()
    with preserved(table):
        table(torch.tensor([1, 2]))
        assert not torch.equal(table.weight, before)
    assert torch.equal(table.weight, before)


def rebinding_data(x):
    y = x + 1
    y.data = x[:1] * 3
    return y


def reshaping_in_place(x):
    y = x + 1
    y.unsqueeze_(0).t_()
    return y * y.shape[0]


def through_dropout_and_einsum(x):
    y = x.clone()
    F.dropout(y, training=False).add_(1)
    torch.einsum("i->i", y).mul_(2)
    return y


def with_out_argument(x):
    y = torch.empty(0)
    torch.add(x, 1, out=y)
    return y, copy.deepcopy(y).add_(1)


def numpy_alias(x):
    array = np.ones(1, dtype=np.float32)
    shared = torch.from_numpy(array)
    first = x + shared
    array[0] = 5
    return first, x + shared


def under_autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        product = torch.einsum("ij,jk->ik", x[:, None], x[None])
        return product.float(), product.dtype == torch.bfloat16


def checkpointed(x):
    return checkpoint(torch.sin, x, use_reentrant=False) + checkpoint(torch.cos, x, use_reentrant=True)


class Snap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize(
    "function",
    [rebinding_data, reshaping_in_place, through_dropout_and_einsum, with_out_argument, numpy_alias, under_autocast,
     checkpointed, lambda x: Snap.apply(x)],
)  # fmt: skip
def test_ways_around_a_tracer(function):
    check(function, "n")


def test_parametrizations_and_compiled_parts():
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))
    check(nn.Sequential(layer, torch.compile(nn.Tanh()), nn.DataParallel(nn.Linear(3, 2))), "n, 3")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_threads_are_refused_by_name():
    def threaded(x):
        results = [x]
        worker = threading.Thread(target=lambda: results.append(x * 2))
        worker.start()
        worker.join()
        return results[-1]

    with pytest.raises(exporter.ExportError, match="another thread"):
        exporter.export(threaded, (randn(3),), verify=False)


@pytest.mark.parametrize(
    "read",
    [
        lambda x, n: torch.choose_qparams_optimized(x.flatten(), 12, 10, 0.5, 4)[0],
        lambda x, n: x * n.data_ptr(),
        lambda x, n: torch.from_dlpack(torch.utils.dlpack.to_dlpack(n)),
    ],
)
def test_reading_a_traced_tensors_memory_is_refused_without_a_crash(read):
    with pytest.raises(exporter.ExportError):
        exporter.export(read, (ones(4, 3), torch.tensor([2, 2])), verify=False)


def test_constants_made_from_large_tensors_are_not_skipped():
    def clipped(x):
        low, high = x.new_ones(1) * -2, x.new_ones(1) * 2
        return x.clamp(low, high) + x.new_full((2, 2), 3.0).sum() + x.new_full((2, 2), 3.0).tril().sum()

    x = randn(300, 300) * 3
    torch.testing.assert_close(exporter.export(clipped, (x,), verify=False)(x), clipped(x))


def max_norm(m, x):
    m.weight.data = torch.renorm(m.weight.data, p=2, dim=0, maxnorm=0.25)
    return x @ m.weight


def test_a_constraint_that_changes_nothing_the_second_time_is_no_state():
    check(Net(max_norm, weight=randn(3, 3)), "n, 3")
    check(Net(lambda m, x: x @ m.weight.clamp_(-0.1, 0.1), weight=randn(3, 3)), "n, 3")
    for limit in (0.5, 0.05):
        exporter.export(nn.Embedding(50, 5, max_norm=limit), (torch.arange(50),))


@pytest.mark.parametrize(
    "function", [lambda m, x: x / m.held.copy_(m.held.maximum(x.max())), lambda m, x: x * m.held.mul_(0.999)]
)
def test_a_running_maximum_and_a_slow_decay_are_state(function):
    with pytest.raises(exporter.ExportError, match="from one call to the next"):
        exporter.export(Net(function, held=torch.tensor(0.1)), (ones(3),))
