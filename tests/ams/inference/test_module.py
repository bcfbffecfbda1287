"""The C module refuses whatever does not fit, before it reads any of it."""

import numpy as np
import pytest

from ams.inference import _kernel
from ams.inference.backend import open_backend
from ams.model.network import (
    INPUT_COLUMN,
    MAX_LAWS,
    MAX_NEIGHBOURS,
    OUTPUT_COLUMN,
    plain_columns,
)
from models import constant_members


def layer(n_in, n_out, activation=0):
    return bytes(4 * n_in * n_out), bytes(4 * n_out), activation, 0.0


def table(dtype, count, **values):
    columns = plain_columns(dtype, count)
    for name, value in values.items():
        columns[name] = value
    return columns.tobytes()


def kernel(**changes):
    """An ensemble of two inputs and three outputs, with one law."""
    given = {
        "inputs": table(INPUT_COLUMN, 2),
        "outputs": table(OUTPUT_COLUMN, 3),
        "layers": [layer(2, 5), layer(5, 3), layer(2, 3)],
        "n_body": 2,
        "limits": bytes(3 * 4 * 8),
        "laws": bytes(6 * 8),
        "n_second": 1,
        "neighbours": 4,
        "radius": 1.0,
    } | changes
    values = list(given.values())
    refinement = changes.get("refinement", tuple(values[4:9]))
    return _kernel.Kernel("portable", *values[:4], 0.0, 0.0, refinement)


def test_the_unchanged_description_is_taken():
    kernel()


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"inputs": b""}, "transforms"),
        ({"inputs": table(INPUT_COLUMN, 2) + b"x"}, "transforms"),
        ({"outputs": table(OUTPUT_COLUMN, 3) + b"x"}, "transforms"),
        ({"inputs": table(INPUT_COLUMN, 2, warp=4)}, "no such warp"),
        ({"outputs": table(OUTPUT_COLUMN, 3, warp=np.nan)}, "no such warp"),
        ({"outputs": table(OUTPUT_COLUMN, 3, base=2)}, "no such base"),
        ({"limits": bytes(2 * 4 * 8)}, "do not fit"),
        ({"laws": bytes(5 * 8)}, "do not fit"),
        ({"laws": bytes((MAX_LAWS + 1) * 6 * 8)}, "do not fit"),
        ({"n_second": -1}, "do not fit"),
        ({"neighbours": -1}, "neighbours"),
        ({"neighbours": MAX_NEIGHBOURS + 1}, "neighbours"),
        ({"radius": 0.0}, "radius"),
        ({"radius": np.nan}, "radius"),
        ({"refinement": []}, "not a tuple"),
        ({"n_second": 2}, "too few layers"),
        ({"n_body": 0, "n_second": 3}, "too few layers"),
        ({"n_body": 4}, "too few layers"),
        ({"n_second": 0}, "too few layers"),
        ({"layers": [layer(2, 5), layer(5, 4)], "n_second": 0}, "need a gate or an ensemble"),
        ({"layers": [layer(2, 5), layer(5, 3), layer(5, 3)]}, "the one before"),
        ({"layers": [(bytes(42), bytes(21), 0, 0.0), layer(5, 3), layer(2, 3)]}, "the one before"),
        ({"layers": [layer(2, 5), layer(5, 3), layer(2, 2)]}, "the outputs"),
        ({"layers": [layer(2, 5), layer(5, 4), layer(2, 3)]}, "the outputs"),
        ({"layers": [layer(2, 5, 9), layer(5, 3), layer(2, 3)]}, "no such activation"),
        ({"layers": [None, layer(5, 3), layer(2, 3)]}, "not a tuple"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(changes, problem):
    with pytest.raises(ValueError, match=problem):
        kernel(**changes)


@pytest.mark.parametrize(
    ("inputs", "outputs", "problem"),
    [
        (np.ones((4, 3)), np.ones((4, 1)), "too many columns"),
        (np.ones((4, 1)), np.ones((4, 1)), "too few columns"),
        (np.ones((4, 2)), np.ones((4, 2)), "too many columns"),
        (np.ones((4, 2)), np.ones((3, 1)), r"not \[rows\]"),
        (np.ones((4, 2, 1)), np.ones((4, 1)), r"not \[rows\]"),
        (np.ones((4, 2), int), np.ones((4, 1)), "not of floats"),
        (np.ones((4, 2)), np.ones((4, 1), ">f8"), "not of floats"),
    ],
)
def test_rows_to_remember_are_checked(inputs, outputs, problem):
    backend = open_backend(constant_members([0], [0], n_in=2, neighbours=4))
    with pytest.raises(ValueError, match=problem):
        backend.remember(inputs, outputs)
