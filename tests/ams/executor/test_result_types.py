"""Masks, units and labels. The given model accepts x < 0.5, and adds 100 to the truth."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pint
import pytest
import scipy.sparse
import xarray as xr
from astropy import units
from astropy.utils.masked import Masked

import ams
from support import linear_model, save

X = np.array([0.25, 0.75, 0.125])
MARK = np.array([100, 0, 100])
PINT = pint.UnitRegistry()
QUANTITIES = pytest.mark.parametrize("quantity", [units.Quantity, PINT.Quantity])


def marked(weight, **options):
    return ams.surrogate("d", model=save(linear_model(weight, 100)), threshold=0.5, **options)


@pytest.mark.parametrize("mode", ["learn", "off"])
@pytest.mark.parametrize("in_tuple", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.ma.masked_greater(x, 0.5),
        lambda x: pd.Series(x, index=[f"cell {i}" for i in range(len(x))], name="p"),
        lambda x: pd.DataFrame({"p": x, "phase": "gas"}),
        lambda x: xr.DataArray(x, dims="cell", attrs={"units": "Pa"}),
        lambda x: xr.Dataset({"p": ("cell", x)}),
        lambda x: Masked(x * units.Pa, mask=x > 0.5),
        lambda x: PINT.Quantity(np.ma.masked_greater(x, 0.5), "Pa"),
        lambda x: scipy.sparse.csr_array(x[:, None]),
        lambda x: [value * units.Pa for value in x],
    ],
)
def test_what_cannot_be_rebuilt_is_the_functions_own(make, in_tuple, mode, monkeypatch, caplog):
    monkeypatch.setenv("AMS_MODE", mode)
    made = []

    @marked([[1]] * (1 + in_tuple))
    def f(x):
        made.append((x, make(x)) if in_tuple else make(x))
        return made[-1]

    for number in range(3):
        assert f(X) is made[number]
    assert f.stats().bypassed == 9 and len(caplog.records) == 1
    assert "which a prediction cannot rebuild" in caplog.text


def test_a_mask_that_only_some_rows_bring():
    f = marked([[1]])(lambda x: np.ma.masked_greater(x, 1) if x.max() > 1 else x.copy())
    f(X)
    assert f(2 * X).tolist() == [0.5, None, 0.25]


def test_a_masked_result_on_a_grid():
    f = marked([[1]], row_dims=2)(lambda x: np.ma.masked_greater(x.ravel(), 0.5))
    for _ in range(2):
        assert f(np.tile(X, (2, 1))).tolist() == [[0.25, None, 0.125]] * 2


@QUANTITIES
@pytest.mark.parametrize("mode", ["learn", "off"])
def test_a_unit_is_put_back_on_a_prediction(quantity, mode, monkeypatch, caplog):
    monkeypatch.setenv("AMS_MODE", mode)
    f = marked([[2], [1]])(lambda x: (quantity(2 * x, "bar"), x))
    f(X)
    pressure, plain = f(X)
    wanted = quantity(2 * X + MARK * (mode == "learn"), "bar")
    assert repr(pressure) == repr(wanted) and type(plain) is np.ndarray and not caplog.text


@QUANTITIES
def test_a_unit_that_changes_bypasses_the_model(quantity, caplog):
    f = marked([[1]])(lambda x: quantity(x, "kPa" if x.max() > 1 else "Pa"))
    f(X)
    assert repr(f(2 * X)) == repr(quantity(2 * X, "kPa"))
    assert repr(f(X)) == repr(quantity(X, "Pa")) and "the unit of the result" in caplog.text


@QUANTITIES
def test_a_scalar_with_a_unit_passes_through_and_counts_by_value(quantity):
    f = marked([[1]])(lambda x, p: x * (p == quantity(1.0, "bar")))
    f(X, quantity(1.0, "bar"))
    assert f(X, quantity(1.0, "bar")).tolist() == (X + MARK).tolist()
    assert not f(X, quantity(1.0, "Pa")).any() and not f(X, quantity(2.0, "bar")).any()


@pytest.mark.parametrize("make", [np.ma.masked_array, pd.Series])
def test_rows_count_where_the_only_array_has_a_mask_or_labels(make):
    f = ams.surrogate("d", rtol=1e-3)(lambda x: 2 * x)
    assert repr(f(make(X))) == repr(2 * make(X))
    assert f.stats().bypassed == f.stats().rows == len(X)


def test_a_masked_scalar_passes_through():
    f = marked([[1]])(lambda x, limit: x * (limit is np.ma.masked))
    f(X, np.ma.masked)
    assert f(X, np.ma.masked).tolist() == (X + MARK).tolist()


@pytest.mark.parametrize(
    "make", [lambda x: x * units.K, lambda x: x * PINT.K, pd.Series, xr.DataArray]
)
@pytest.mark.parametrize("rows", [1, 3])
def test_an_argument_with_a_unit_or_labels_reaches_the_function(make, rows):
    f, x = marked([[1]])(lambda x, t: t * x), X[:rows]
    for t in (make(x), make(2 * x)):
        assert repr(f(x, t)) == repr(t * x)


@pytest.mark.parametrize("row", [float, lambda x: [x], lambda x: (x,), namedtuple("Cell", "p")])
def test_a_list_comprehension_stays_a_list(row):
    f = marked([[1]])(lambda x: [row(value) for value in x.tolist()])
    f(X)
    assert repr(f(X)) == repr([row(value) for value in (X + MARK).tolist()])


@pytest.mark.parametrize("make", [lambda x: np.ma.masked_greater(x, 0.5), lambda x: x * units.K])
def test_an_executors_fields_keep_their_masks_and_units(make, caplog):
    def physics(ins, inouts, outs):
        outs[0][...] = 2 * ins[0]

    executor = ams.Executor("d", model=save(linear_model([[2]], 100)), threshold=0.5)
    for _ in range(2):
        y = make(np.zeros(3))
        executor.execute(physics, [make(X)], outs=[y])
        assert repr(y) == repr(2 * make(X))
    assert executor.stats().bypassed == 6 and caplog.text.count("ins[0] has a mask or a unit") == 1
