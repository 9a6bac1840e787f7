"""A few rounds of the fuzzer, on the kernels as they are built. `make fuzz` is the long, checked run."""

from collections import Counter

import pytest

import fuzz


@pytest.mark.filterwarnings("error")
def test_hostile_input_is_handled_or_refused():
    tally = Counter()
    for seed in range(400):
        print("seed", seed)
        fuzz.play(seed, tally)
    assert tally["refusals"] < 40
    assert tally["fits"] > 2 and tally["traversals"] > 1000 and tally["restored_on_roads"] > 1000
