import numpy as np

from ams.domain.stats import ERROR_BINS, ERROR_COLUMNS, ERROR_EDGES, Stats

WITHIN = ERROR_EDGES.index(1.0) + 1


def test_errors_are_counted_for_each_output_and_the_tolerance_itself_is_within():
    stats = Stats()
    stats.add_errors(np.array([[0.0, np.inf], [1.0, np.nan], [1.001, 0.05]]))
    before = stats.errors
    stats.add_errors(np.empty((0, 2), np.float32))
    assert stats.errors == before
    assert [sum(bins[:WITHIN]) for bins in stats.errors] == [2, 1]
    assert [bins[-1] for bins in stats.errors] == [0, 2]

    stats.merge(Stats.from_json(stats.to_json()))
    assert [sum(bins) for bins in stats.errors] == [6, 6]
    assert [sum(bins) for bins in before] == [3, 3]  # which another thread may be reading


def test_the_last_column_kept_stands_for_the_worst_of_a_wide_output():
    stats, ratios = Stats(), np.zeros((2, 4096))
    ratios[0, -1] = np.nan
    stats.add_errors(ratios)
    assert len(stats.errors) == ERROR_COLUMNS
    assert stats.errors[-1] == [1, *[0] * (ERROR_BINS - 2), 1]
