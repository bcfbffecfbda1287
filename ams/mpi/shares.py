"""How many rows each rank passes to which other."""

import numpy as np

from ams.arrays import Array


def even_shares(counts: Array) -> Array:
    """Shares that differ by one at most. The larger go to the ranks that have most already."""
    each, left_over = divmod(int(counts.sum()), len(counts))
    shares = np.full(len(counts), each)
    shares[np.argsort(-counts, kind="stable")[:left_over]] += 1
    return shares


def transfers(counts: Array, rank: int) -> tuple[Array, Array]:
    """The rows that `rank` sends to each rank, and those that it gets from each.

    Only rows above a share move, so no plan moves fewer. All surpluses are laid end to end, and
    so are all shortfalls; a rank sends to those that lie beside it.
    """
    excess = counts - even_shares(counts)
    surplus, shortfall = np.maximum(excess, 0), np.maximum(-excess, 0)

    def beside(ours: Array, theirs: Array) -> Array:
        stop, stops = ours[: rank + 1].sum(), theirs.cumsum()
        overlap: Array = np.minimum(stop, stops) - np.maximum(stop - ours[rank], stops - theirs)
        return np.maximum(overlap, 0)

    return beside(surplus, shortfall), beside(shortfall, surplus)
