"""The given model adds 100 to the truth, which shows who answered a row."""

import dataclasses
import inspect
from typing import NamedTuple

import cloudpickle
import numpy as np
import pytest

import ams
from ams.data.schema import Field, Schema
from ams.executor.routine import Routine
from ams.model.backend import chosen_kernel
from support import linear_model, publish, save

X = np.array([0.25, 0.75, 0.125])
MARK = np.array([100, 0, 100])


def marked(weight, **options):
    return ams.surrogate("d", model=save(linear_model(weight, 100)), threshold=0.5, **options)


def test_the_signature_and_the_name_are_kept():
    def eos(density, energy=None, *, fluid: str = "CO2"):
        """Words."""

    wrapped = ams.surrogate("d", rtol=1e-3)(eos)
    assert inspect.signature(wrapped) == inspect.signature(eos)
    assert (wrapped.__name__, wrapped.__doc__, wrapped.__wrapped__) == ("eos", "Words.", eos)


class Pair(NamedTuple):
    first: np.ndarray
    second: np.ndarray


@pytest.mark.parametrize("container", [tuple, list, Pair._make])
def test_the_model_returns_what_the_function_would(container):
    @marked([[1], [2], [3]])
    def f(x):
        return container([x.astype(np.float32), np.outer(x, [2, 3])])

    first, second = f(X), f(X)
    assert type(second) is type(first) is type(container([1, 2]))
    assert second[0].dtype == np.float32 and second[0].tolist() == (X + MARK).tolist()
    assert second[1].tolist() == (np.outer(X, [2, 3]) + MARK[:, None]).tolist()
    assert first[0].tolist() == X.tolist() and f.stats().surrogate_rows == 2


def test_numbers_become_inputs_however_they_are_passed():
    seen = []

    @marked([[1, 10]])
    def f(x, dt=1):
        seen.append(dt)
        return x + 10 * dt

    f(X)
    assert f(X, 2).tolist() == f(dt=np.float32(2), x=X).tolist() == (X + 20 + MARK).tolist()
    assert f(X, np.array(0.5)).tolist() == (X + 5 + MARK).tolist()
    assert [np.ndim(dt) for dt in seen] == [0] * 4


def test_star_arguments():
    @marked([[1, 2, 3, 4]])
    def f(*fields, scale, **more):
        return fields[0] + 2 * fields[1] + 3 * scale + 4 * more["z"]

    f(X, X, scale=1.0, z=X)
    assert f(X, X, z=X, scale=1.0).tolist() == (7 * X + 3 + MARK).tolist()


@dataclasses.dataclass(frozen=True)
class Gas:
    gamma: float


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: "CO2", "N2"),
        (lambda: True, False),
        (lambda: None, "x"),
        (lambda: {"k": [1, np.ones(2)]}, {"k": [1, np.zeros(2)]}),
        (lambda: Gas(1.4), Gas(1.3)),
        (lambda: np.sin, np.cos),
    ],
)
def test_a_change_in_another_argument_bypasses_the_model(make, other):
    seen = []

    @marked([[1]])
    def f(x, option):
        seen.append(option)
        return x

    f(X, make())
    assert f(X, other).tolist() == X.tolist() and seen[-1] is other
    assert f(X, make()).tolist() == (X + MARK).tolist()
    assert f.stats().bypassed == 3


def test_a_change_in_place_bypasses_the_model():
    f, options = marked([[1]])(lambda x, options: x), {"gamma": 1.4}
    f(X, options)
    options["gamma"] = 1.3
    assert f(X, options).tolist() == X.tolist()


def test_methods():
    class Material:
        def __init__(self):
            self.factor, self.calls, self.time = 2.0, 0, 0.0

        @marked([[2]])
        def stress(self, x):
            self.calls += 1
            return self.factor * x

        @marked([[3]])
        @staticmethod
        def static(x):
            return 3 * x

    steel = Material()
    steel.stress(X), steel.static(X)
    steel.time += 1
    assert steel.stress(X).tolist() == (2 * X + MARK).tolist()
    assert steel.static(X).tolist() == (3 * X + MARK).tolist()
    assert Material().stress(X).tolist() == (2 * X).tolist()
    steel.factor = 5.0
    assert steel.stress(X).tolist() == (5 * X).tolist()


def test_rows_that_cannot_be_packed_bypass_the_model():
    f = marked([[1]])(lambda x, names: x * [len(name) for name in names])
    for _ in range(2):
        assert f(X, ["a", "bb", "ccc"]).tolist() == (X * [1, 2, 3]).tolist()


def test_calls_without_plain_arrays_go_to_the_function():
    f = marked([[2]])(lambda x: 2 * x)
    f(X)
    assert f(0.25) == 0.5
    assert f(np.ma.array(X, mask=[1, 0, 0])).tolist() == [None, 1.5, 0.25]


def test_grids_and_no_rows():
    f = marked([[1], [2]], row_dims=2)(lambda x: np.column_stack([x, 2 * x]))
    grid = np.asfortranarray(np.linspace(0, 1, 12).reshape(3, 4))
    assert f(grid[:0]).shape == (0, 4, 2)
    wanted = np.stack([grid, 2 * grid], -1)
    np.testing.assert_array_equal(f(grid), wanted)
    np.testing.assert_allclose(f(grid), wanted + 100 * (grid < 0.5)[..., None], atol=1e-4)
    assert f(grid[:0]).shape == (0, 4, 2)


def test_floats_are_not_cut_to_the_integers_of_a_first_result():
    f = ams.surrogate("d", rtol=1e-3)(lambda x: np.array([max(0, value) for value in x.tolist()]))
    assert f(-X).tolist() == [0, 0, 0]
    assert f(X).tolist() == X.tolist()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[1:], r"d: result has shape \(2,\), but must have 3 rows"),
        (lambda x: (x, x.sum()), r"result\[1\] has shape \(\), but must have 3 rows"),
        (lambda x: None, "result must be an array of real numbers, but got NoneType"),
    ],
)
def test_a_result_of_the_wrong_shape(function, message):
    with pytest.raises(ams.AMSError, match=message):
        ams.surrogate("d", rtol=1e-3)(function)(X)


def test_a_result_that_changes_width():
    f = ams.surrogate("d", rtol=1e-3)(lambda x: np.outer(x, x))
    f(X)
    with pytest.raises(ams.AMSError, match="result has 2 columns, not 3"):
        f(X[:2])


def test_errors_name_the_argument():
    f = ams.surrogate("eos", rtol=1e-3)(lambda density, energy: density)
    with pytest.raises(ams.AMSError, match="eos: energy has 2 rows, but density has 3"):
        f(X, X[:2])


def test_the_decorator_needs_its_arguments():
    with pytest.raises(ams.AMSError, match="needs a domain"):
        ams.surrogate(abs)


@pytest.mark.parametrize("from_call", [0, 1])
@pytest.mark.parametrize("row_dims", [1, 2])
def test_a_function_that_writes_into_an_argument_keeps_doing_so(from_call, row_dims, caplog):
    @marked([[1, 0]], row_dims=row_dims)
    def f(x, state):
        state += number >= from_call
        return x

    x, state = np.tile(X, (2, 1)).T, np.zeros((2, 3)).T
    for number in range(3):  # noqa: B007
        result = f(x[:, 0], state[:, 0]) if row_dims == 1 else f(x, state)
    assert state[:, 0].tolist() == [3 - from_call] * 3 and result.max() < 1
    assert "writes into state" in caplog.text


def test_rows_inside_a_container_or_on_self_bypass_the_model():
    class Cells:
        gamma = np.array([1.0, 2, 3])

        @marked([[1]])
        def f(self, x):
            return x * self.gamma

    inside, cells = marked([[1]])(lambda x, props: x * props["all"][0]), Cells()
    for _ in range(2):
        assert inside(X, {"all": (Cells.gamma,)}).tolist() == cells.f(X).tolist()


def test_an_array_of_settings_is_watched_and_a_list_of_records_is_not(caplog):
    class Material:
        __slots__ = ("coefficients", "sizes")

        @marked([[2]])
        def stress(self, x):
            self.sizes.append(len(x))
            return self.coefficients[0] * x

    steel = Material()
    steel.coefficients, steel.sizes = np.array([2.0, 0]), []
    steel.stress(X), steel.stress(X)
    assert steel.stress(X).tolist() == (2 * X + MARK).tolist()
    steel.coefficients[0] = 4
    assert steel.stress(X).tolist() == (4 * X).tolist()
    assert "self.coefficients changed" in caplog.text


def test_an_infinite_number_is_a_setting():
    f = marked([[1]])(lambda x, cap=np.inf: np.minimum(x, cap))
    f(X)
    assert f(X).tolist() == (X + MARK).tolist() and f(X, 0.2).max() == 0.2


@pytest.mark.parametrize("by_name", [False, True])
def test_an_argument_keeps_its_column_whether_it_is_an_array_or_a_number(by_name):
    @marked([[1, 10]])
    def f(x, y):
        return x + 10 * y

    for x, y in [(X, X), (X, 2.0), (0.25, X), (0.75, X), (X, 0.25)]:
        for _ in range(2):
            result = f(y=y, x=x) if by_name else f(x, y)
        assert result.tolist() == (x + 10 * y + 100 * np.less(x, 0.5)).tolist()


def test_a_number_before_the_arrays_hides_no_write_and_no_mistake():
    @marked([[0, 1]], row_dims=2)
    def f(dt, x):
        x += dt
        return x

    x = np.zeros((2, 3)).T
    assert f(1.0, x).tolist() == x.tolist() == [[1, 1]] * 3
    with pytest.raises(ams.AMSError, match="y has 2 rows, but x has 3"):
        marked([[1, 1, 1]])(lambda dt, x, y: x)(1.0, X, X[:2])


def test_other_keywords_are_other_inputs():
    @marked([[1, 1]])
    def f(x, **terms):
        return x + terms.get("gain", 0) - terms.get("loss", 0)

    f(X, gain=1)
    assert f(X, gain=2).tolist() == (X + 2 + MARK).tolist()
    assert f(X, loss=2).tolist() == (X - 2).tolist() and f.stats().bypassed == 3


@pytest.mark.parametrize("fault", ["write", "width"])
def test_a_fault_that_only_an_audit_sees_is_not_forgotten(fault):
    faulty, x = False, np.zeros(3)  # so few rows that a model's first call audits them all

    @ams.surrogate("d", rtol=1e-3, model=save(linear_model([[1]])))
    def f(x):
        if faulty and fault == "write":
            x += 1
        return np.outer(x, [1, 1]) if faulty and fault == "width" else x.copy()

    f(x)
    faulty = True
    if fault == "write":
        assert f(x).tolist() == x.tolist() == [1, 1, 1]
    else:
        with pytest.raises(ams.AMSError, match="columns"):
            f(x)


def test_a_later_run_takes_the_short_way_too(store_writer, monkeypatch):
    if chosen_kernel() == "numpy":
        pytest.skip("only the native kernel has a short way")
    fields = (Field("x", (), "float64"),), (), (Field("result", (), "float64"),)
    publish(store_writer, linear_model([[2]], 1, schema=Schema(*fields)))
    f = ams.surrogate("d", rtol=1e-3)(lambda x: 2 * x + 1)
    f(X)
    monkeypatch.setattr(Routine, "_answer", None)
    assert f(X).tolist() == (2 * X + 1).tolist()


def test_a_function_can_be_pickled_after_a_call():
    @marked([[2]])
    def f(x, fluid="CO2"):
        return 2 * x

    f(X), f(X)
    copy = cloudpickle.loads(cloudpickle.dumps(f))
    assert copy.stats().calls == 0 and copy(X).tolist() == (2 * X).tolist()
    assert copy(X).tolist() == f(X).tolist() == (2 * X + MARK).tolist()
    assert (copy.stats().calls, f.stats().calls) == (2, 3)


def test_a_ufunc_gets_no_defaults_that_the_caller_left_out():
    x = np.linspace(1, 2, 5)
    for _ in range(2):
        np.testing.assert_array_equal(
            ams.surrogate("d", rtol=1e-3)(np.hypot)(x, 2.0), np.hypot(x, 2)
        )
