import numpy as np

from ams.core.binding import ERROR_COLUMNS
from ams.data.stats import ERROR_BINS, ERROR_EDGES, Stats
from core_parts import audit_counters, lib, stats_of

WITHIN = ERROR_EDGES.index(1.0) + 1


def test_errors_are_counted_for_each_output_and_the_tolerance_itself_is_within():
    stats = stats_of(audit_counters(np.array([[0.0, np.inf], [1.0, np.nan], [1.001, 0.05]])))
    assert [sum(bins[:WITHIN]) for bins in stats.errors] == [2, 1]
    assert [bins[-1] for bins in stats.errors] == [0, 2]


def test_the_last_column_kept_stands_for_the_worst_of_a_wide_output():
    ratios = np.zeros((2, 4096))
    ratios[0, -1] = np.nan
    stats = stats_of(audit_counters(ratios))
    assert len(stats.errors) == ERROR_COLUMNS and stats.worst_audit.column == 4095
    assert stats.errors[-1] == [1, *[0] * (ERROR_BINS - 2), 1]


def test_a_rank_and_the_services_add_counts_alike():
    first, second = (audit_counters(np.random.default_rng(n).random((9, 3)) * n) for n in (1, 2))
    lib.count_timing(first, 3, 4, 0.5)
    total = Stats()
    total.merge(stats_of(first)), total.merge(stats_of(second))
    lib.counters_merge(first, second)
    assert stats_of(first) == total
