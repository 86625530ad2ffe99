import logging
import re
import warnings

import pytest
import torch
from torch import ones

from tests.support.ops import check

journal = logging.getLogger(__name__)


def insist(condition, message):
    if not condition:
        raise ValueError("bad input: " + message)


def tell(message):
    warnings.warn(message, DeprecationWarning, stacklevel=1)
    print(message)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "report",
    [
        lambda n: insist(n < 100, f"{n} rows"),
        lambda n: insist(condition=n < 100, message=f"{n} rows"),
        lambda n: torch._assert(n < 100, f"{n} rows"),
        lambda n: tell(f"{n} rows"),
        lambda n: journal.warning(f"{n} rows"),
        lambda n: logging.getLogger(__name__).warning("%d rows", n),
    ],
)
def test_a_size_that_only_goes_into_a_message_stays_dynamic(report):
    def talkative(x):
        report(x.shape[0])
        return x + 1

    check(talkative, "n=3", others=[(ones(9),)])


@pytest.mark.parametrize(
    "check_key",
    [
        lambda text: text in ("3", "4"),
        lambda text: text in "1234",
        lambda text: len(text),
        lambda text: int(text),
        lambda text: {"3": 2}.get(text, 5),
        lambda text: text.startswith("3"),
        lambda text: bool(re.match("3", text)),
        lambda text: "-".join([text, text]) == "3-3",
        lambda text: "size " + text == "size 3",
    ],
)
def test_a_size_in_text_that_is_read_is_pinned_whatever_the_function_is_called(check_key):
    def keyed(x):
        return x * check_key(f"{x.shape[0]}")

    assert check(keyed, "n=3", plain=False).inputs[0].shape == (3,)
