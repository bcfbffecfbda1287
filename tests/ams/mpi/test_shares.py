import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ams.mpi.shares import transfers


@given(st.lists(st.integers(0, 50), min_size=1, max_size=9))
def test_transfers_even_the_counts_with_the_fewest_moves(counts):
    counts = np.array(counts)
    sent, received = np.swapaxes([transfers(counts, rank) for rank in range(len(counts))], 0, 1)
    np.testing.assert_array_equal(sent, received.T)
    after = counts - sent.sum(axis=1) + received.sum(axis=1)
    assert after.sum() == counts.sum() and np.ptp(after) <= 1
    floor = counts.sum() // len(counts)
    must_leave, must_come = (counts - floor - 1).clip(0).sum(), (floor - counts).clip(0).sum()
    assert sent.sum() == max(must_leave, must_come)
