import contextlib
import functools

import numpy as np
import pytest
import torch
from torch import ones, randn

import exporter
from exporter.ir import Control
from tests.support.eager import assert_right, assert_stops, unverified
from tests.support.ops import count

SHORT, LONG = randn(3), randn(9)


def only_short(x, error=ValueError):
    if x.shape[0] > 5:
        raise error("too long")
    return x * 2


def asserted(x):
    assert x.shape[0] <= 5
    return x * 2


@contextlib.contextmanager
def forgiving():
    try:  # noqa: SIM105
        yield
    except ValueError:
        pass


class Forgiving:
    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        return kind is not None and issubclass(kind, AssertionError)


def under_suppress(x):
    with contextlib.suppress(ValueError):
        return only_short(x)
    return x * 3


def under_generator_manager(x):
    with forgiving():
        x = only_short(x)
    return x + 1


def under_decorator(x):
    result = forgiving()(only_short)(x)
    return x if result is None else result


def under_own_manager(x):
    with Forgiving():
        x = asserted(x)
    return x + 1


def under_finally(x):
    try:
        x = only_short(x)
    finally:
        return x + 1  # noqa: B012


def turned_into_another(x):
    def translated():
        try:
            return only_short(x)
        except ValueError:
            raise KeyError("length") from None

    try:
        return translated()
    except KeyError:
        return -x


def under_getattr(x):
    class Lazy:
        @property
        def doubled(self):
            return only_short(x, AttributeError)

    return getattr(Lazy(), "doubled", x)


def ending_an_iterator(x):
    return next(map(functools.partial(only_short, error=StopIteration), [x]), x)


def ending_a_legacy_iteration(x):
    class Items:
        def __getitem__(self, index):
            return only_short(x, IndexError) if index == 0 else [][0]

    return sum(Items(), x)


def in_a_group(x):
    try:
        x = only_short(x)
    except* ValueError:
        x = x - 1
    return x


@pytest.mark.parametrize("example", [SHORT, LONG], ids=["passes", "raises"])
@pytest.mark.parametrize(
    "function",
    [
        under_suppress,
        under_generator_manager,
        under_decorator,
        under_own_manager,
        under_finally,
        turned_into_another,
        under_getattr,
        ending_an_iterator,
        ending_a_legacy_iteration,
        in_a_group,
    ],
)
def test_a_raise_that_is_swallowed_is_a_branch(function, example):
    assert_right(function, example, SHORT, LONG)


def test_a_raise_that_passes_every_handler_is_a_precondition():
    def careful(x):
        with torch.no_grad(), contextlib.suppress(KeyError):
            try:
                for _ in range(100):
                    x = only_short(x) / 2
            except OSError:
                x = x * 0
            finally:
                x = x + 1
        return x

    program = assert_right(careful, SHORT, randn(5))
    assert [each.outcome for each in program.ir.conditions] == ["precondition"]
    assert count(program, Control.CHECK) == 0
    assert len(program.ir.retraces) == 1


def test_a_raise_that_need_not_follow_from_the_decision_is_checked():
    def picky(x):
        if x.sum() > 0:
            assert not torch.compiler.is_exporting()
            return x * 2
        return x

    assert_stops(assert_right(picky, -ones(3)), ones(3), match="the model raises AssertionError otherwise")


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_the_model_cannot_swallow_a_refusal(caught):
    def hopeful(x):
        with contextlib.suppress(caught):
            x = torch.from_numpy(np.unwrap(x.numpy()))
        return x.sin() if x.sum() > 0 else x

    with pytest.raises(exporter.UnsupportedError, match="unwrap"):
        unverified(hopeful, SHORT)


def test_a_refusal_swallowed_on_one_side_is_a_check():
    def hopeful(x):
        if x.sum() > 0:
            with contextlib.suppress(Exception):
                x = torch.from_numpy(np.unwrap(x.numpy()))
        return x + 1

    assert_stops(assert_right(hopeful, -ones(3)), ones(3) * 5)


def test_a_bare_except_cannot_swallow_a_retrace():
    def greedy(x):
        try:
            y = None if x.sum() > 0 else x
            for row in x:
                x = x + row
            return x if y is None else x - y
        except:  # noqa: E722
            return x * 0

    assert_right(greedy, ones(3), -ones(4), ones(2))


def test_a_check_of_pytorchs_that_the_model_catches_is_a_branch():
    def checked(x):
        try:
            torch._check(x.shape[0] > 2)
            return x
        except RuntimeError:
            return x * 3

    assert_right(checked, ones(3), ones(2), ones(5))


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
@pytest.mark.parametrize("make", [torch.tensor, functools.partial(torch.full, ())])
def test_a_caught_overflow_of_a_narrow_dtype_is_not_wrapped_round(make):
    def saturating(x):
        try:
            return make(x.shape[0] * 20, dtype=torch.int8)
        except RuntimeError:
            return torch.tensor(127, dtype=torch.int8)

    assert_stops(assert_right(saturating, ones(3)), ones(7), match="fixed at 3")


def test_a_caught_floating_point_error_of_numpys_is_refused():
    def logarithm(x):
        try:
            with np.errstate(all="raise"):
                return torch.from_numpy(np.log(x.numpy()))
        except FloatingPointError:
            return x

    with pytest.raises(exporter.UnsupportedError, match="would handle its errors"):
        unverified(logarithm, ones(3))
