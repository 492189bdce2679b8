import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sentifuse.numerics.batching import map_by_length, shuffled_batches


@given(st.lists(st.lists(st.integers(1, 30), max_size=4), max_size=8), st.integers(1, 60))
def test_batches_keep_to_their_budget_and_results_to_their_places(groups, budget):
    def negate(batch):
        assert batch == sorted(batch, reverse=True)
        assert len(batch) == 1 or len(batch) * batch[0] <= budget
        return [-item for item in batch]

    assert map_by_length(negate, groups, int, budget) == [[-item for item in group] for group in groups]


@given(st.lists(st.integers(1, 50), min_size=1, max_size=90), st.integers(1, 9), st.booleans())
def test_an_epoch_has_each_row_once_in_batches_sorted_by_length(lengths, size, balanced):
    batches = shuffled_batches(np.array(lengths), size, np.random.default_rng(0), balanced)
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert len(batches) == math.ceil(len(lengths) / size)
    assert all(len(batch) <= size and np.all(np.diff(np.array(lengths)[batch]) >= 0) for batch in batches)
    assert balanced or sum(len(batch) < size for batch in batches) <= 1
