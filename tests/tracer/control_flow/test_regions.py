from torch import ones, randn

from tests.support.eager import assert_right, assert_stops


def test_a_recursion_on_both_halves_ends():
    def total(x):
        if len(x) < 2:
            return x.sum()
        return total(x[: len(x) // 2]) + 2 * total(x[len(x) // 2 :])

    assert_stops(assert_right(total, randn(4), *(randn(size) for size in (1, 4, 7, 16))), randn(5000))


def test_a_check_on_one_side_comes_before_the_shared_nodes_that_it_guards():
    def rows(x):
        _ = yield from x  # what is sent to it keeps the loop from being traced as one

    def flagged(x):
        is_long = bool(x.sum() > 100)
        for row in rows(x if is_long else x[1:]):
            x = x + row
        return x if is_long is True else -x

    assert_stops(assert_right(flagged, ones(5)), ones(2))


def test_a_function_may_change_its_keywords_on_one_side():
    def scaled(x, **options):
        if x.sum() > 0:
            options.update(offset=2)
        return x * options["scale"] + options.get("offset", 0)

    def forward(x):
        options = {"scale": 3}
        return scaled(x, **options) * len(options)

    program = assert_right(forward, ones(2), -ones(3))
    assert len(program.ir.retraces) == 1
