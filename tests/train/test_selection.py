import numpy as np

from ams.data.rows import Rows
from ams_train.selection import hold_out, subsample
from support import rows_of

RNG = np.random.default_rng


def random_rows(count, seed=0, **options):
    inputs = RNG(seed).random((count, 2))
    return rows_of(inputs, inputs.sum(axis=1), **options)


def identities(rows):
    return set(rows.inputs[:, 0].tolist())


def test_the_latest_calls_are_held_out_whole():
    split = hold_out(random_rows(3000), least=950, fresh=0, floor=0, random=RNG(0))
    assert (len(split.training), len(split.held_out)) == (2000, 1000)
    assert split.training.provenance["call"].max() < split.held_out.provenance["call"].min()


def test_misses_that_were_not_drawn_are_never_held_out():
    rows = random_rows(3000)
    rows.provenance["drawn"] = np.arange(3000) % 3 == 0
    split = hold_out(rows, least=300, fresh=0, floor=0, random=RNG(0))
    assert split.held_out.provenance["drawn"].all() and len(split.training) > 2600
    assert hold_out(rows, least=1001, fresh=0, floor=0, random=RNG(0)) is None


def test_a_row_that_an_earlier_round_trained_on_is_never_held_out():
    rows = random_rows(3000)
    first = hold_out(rows, least=500, fresh=0, floor=0, random=RNG(0))
    more = Rows.concatenate([rows, random_rows(200, seed=1, first_call=30)])
    second = hold_out(more, least=500, fresh=9000, floor=first.held_from, random=RNG(0))
    assert len(second.held_out) == 700
    assert not identities(second.held_out) & identities(first.training)


def test_a_single_call_is_split_at_random_even_if_it_is_sorted():
    x = np.linspace(0, 1, 6000)[:, None]
    split = hold_out(rows_of(x, x, per_call=6000), least=2000, fresh=0, floor=0, random=RNG(0))
    assert 3900 < len(split.training) <= 4000 and abs(split.held_out.inputs.mean() - 0.5) < 0.03


def test_thinning_keeps_the_rare_and_the_new_and_drops_what_is_not_finite():
    inputs = 0.001 * RNG(0).random((20_000, 2))
    inputs[:300] = RNG(1).random((300, 2))
    rows = rows_of(inputs, inputs.sum(axis=1))
    rows.outputs[-1], rows.inputs[-2] = np.nan, np.inf
    kept = subsample(rows, limit=2000, recent=98)
    assert len(kept) == 2000 and np.isfinite(kept.outputs).all() and np.isfinite(kept.inputs).all()
    assert identities(kept[:98]) == identities(rows[-100:-2])
    assert len(identities(kept) & identities(rows[:300])) > 100


def test_of_identical_inputs_the_newest_is_kept():
    kept = subsample(rows_of(np.ones((5, 2)), np.arange(5.0), per_call=1), limit=100, recent=10)
    assert kept.outputs.tolist() == [[4]]
