"""A survey and a round must cost no more in a store that has a long history."""

from ams.store.catalog import Entry
from ams_orchestrator import retention
from ams_orchestrator.row_counts import RowCounter
from support import commit, numbered, statements

ROW_BYTES = numbered(0, 1).nbytes


def test_only_a_domain_that_has_changed_is_counted_again(store_writer):
    arrivals = RowCounter()

    def count(**through):
        with store_writer.catalog.reading() as catalog, statements() as asked:
            counts = arrivals.count(catalog, through)
        return [(counts[name].rows, counts[name].new_misses) for name in through], len(asked)

    for name in "aabc":
        commit(store_writer, numbered(0, 10), name)
    assert count(a=1, b=0, c=1)[0] == [(20, 10), (10, 10), (10, 0)]
    assert count(a=1, b=0, c=1) == ([(20, 10), (10, 10), (10, 0)], 1)
    commit(store_writer, numbered(0, 3), "a")
    assert count(a=1, b=0, c=1) == ([(23, 13), (10, 10), (10, 0)], 2)
    commit(store_writer, numbered(0, 4), "a")
    assert count(a=3, b=1, c=0)[0] == [(27, 4), (10, 0), (10, 10)]
    arrivals.deleted("a", retention.apply_retention(store_writer, "a", 3, 10 * ROW_BYTES))
    assert count(a=3)[0] == [(7, 4)]


def test_retention_looks_no_further_than_it_deletes(store_writer, monkeypatch):
    for n in range(12):
        commit(store_writer, numbered(n, n + 1))
    made = []
    monkeypatch.setattr(retention, "_PAGE", 2)
    monkeypatch.setattr("ams.store.catalog.Entry", lambda *a: made.append(a) or Entry(*a))
    assert retention.apply_retention(store_writer, "d", 12, 9 * ROW_BYTES) == 3
    assert len(made) == 4
