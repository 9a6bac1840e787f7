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
    per_round = {name: count / tally["rounds"] for name, count in tally.items()}
    assert tally["refusals"] < 0.02 * tally["rounds"]
    assert per_round["fits"] > 0.01 and per_round["traversals"] > 5 and per_round["restored_on_roads"] > 5
