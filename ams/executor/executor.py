"""The executor, for physics that writes into arrays."""

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from ams.arrays import Array, Values
from ams.data.stats import Stats
from ams.data.tolerance import DEFAULT_RISK, Bound
from ams.errors import InputError
from ams.executor.config import Correction, ExecutorConfig, GivenModel, in_domain
from ams.executor.jacobian import differentiate
from ams.executor.layout import LayoutTransform, TensorBundle, check_row_dims
from ams.executor.metadata import has_mask_or_unit
from ams.executor.output_spec import result_columns
from ams.executor.pipeline import Physics, Policy
from ams.executor.runner import Runner
from ams.executor.subsets import Backup, SubsetFailed, SubsetGuard, call_physics
from ams.mpi.load_balancer import LoadBalancer, check_communicator
from ams.settings import Settings


class Executor:
    """Answers the rows of one domain with a surrogate where it is sure, else with the physics.

    Any thread may call it.

    Args:
        domain: The routine's name. Rows and models are stored under it.
        rtol: The relative tolerance: one number, or one for each output field or column. An answer
            is within tolerance if each `|answer - exact| <= atol + rtol * |exact|`.
        atol: The absolute tolerance, likewise.
        risk: The share of the surrogate's answers that may miss the tolerance.
        model: A model to use instead of learnt ones: a file, or a torch module that returns
            `(prediction, uncertainty)`.
        threshold: The score below which that model's answers are accepted, if it has none itself.
        row_dims: The number of leading axes that index the rows.
        correct: `correct(inputs, outputs)` may change the surrogate's answers in place, to restore
            invariants.
        output_names: A name for each output field or column, for summaries and reports.
        smooth: Makes the answers a repeatable, continuous function in float64, as implicit solvers
            need it.
        comm: An mpi4py communicator, which says which rank this is.
        balance: Whether the ranks of `comm` share the physics evenly and change model together.
            All of them must then make the executor, and each call, with or without rows.
        policy: Puts together the steps of a call, in place of the usual ones. It is provisional.
    """

    def __init__(
        self,
        domain: str,
        rtol: Bound | None = None,
        atol: Bound = 0.0,
        risk: float = DEFAULT_RISK,
        *,
        model: GivenModel | None = None,
        threshold: float | None = None,
        row_dims: int = 1,
        correct: Correction | None = None,
        output_names: Sequence[str] | None = None,
        smooth: bool = False,
        comm: Any = None,
        balance: bool = False,
        policy: Policy | None = None,
    ) -> None:
        config = ExecutorConfig.of(
            domain, rtol, atol, risk, model, threshold, True, correct, output_names, smooth
        )
        self._row_dims = check_row_dims(row_dims)
        self._runner = open_runner(config, Settings.from_environment(), comm, balance, policy)
        self._guard = SubsetGuard(domain)

    def execute(
        self,
        physics: Physics,
        ins: Sequence[Values] = (),
        inouts: Sequence[Values] = (),
        outs: Sequence[Values] = (),
        *,
        row_dims: int | None = None,
    ) -> None:
        """Fill `outs` and update `inouts`.

        Fields are NumPy arrays, torch tensors or arrays with DLPack.

        Args:
            physics: `physics(ins, inouts, outs)` gets lists of `[M, ...]` arrays of the caller's
                kind, for all rows or for some, and writes in place. It must be pure, and treat
                each row on its own.
            ins: The fields that the physics only reads.
            inouts: The fields that it reads and then overwrites.
            outs: The fields that it only writes.
            row_dims: The number of leading axes that index the rows, if not the executor's.
        """
        axes = self._row_dims if row_dims is None else row_dims
        execute(self._runner, physics, ins, inouts, outs, axes, self._guard)

    def hold(self) -> AbstractContextManager[None]:
        """Keep one model and one threshold within a `with` block, unless audits fail."""
        return self._runner.hold()

    def jacobian(
        self,
        physics: Physics,
        ins: Sequence[Array] = (),
        inouts: Sequence[Array] = (),
        outs: Sequence[Array] = (),
    ) -> Array:
        """`execute` with smooth answers, which also returns their derivatives.

        They are `[rows, outputs, inputs]`, where the outputs are the columns of `outs` and then
        `inouts`, and the inputs those of `ins` and then `inouts`. An integer input gets zeros.

        Args:
            physics: As for `execute`.
            ins: The fields that the physics only reads.
            inouts: The fields that it reads and then overwrites.
            outs: The fields that it only writes.
        """
        layout = _lay_out(self._runner.domain, physics, ins, inouts, outs, self._row_dims)
        given = layout.given

        def evaluate(index: int, moved: Array) -> Array:
            fields = given.like([field.copy() for field in given.all])
            fields.all[index][...] = moved
            self.execute(physics, fields.ins, fields.inouts, fields.outs)
            return result_columns(tuple(fields.outputs), layout.grid)

        if layout.adapters:
            raise InputError(f"{self._runner.domain}: jacobian needs NumPy arrays")
        width = sum(math.prod(field.shape[self._row_dims :]) for field in given.outputs)
        with self._runner.hold(smooth=True):
            derivatives = differentiate(self._runner, evaluate, given.inputs, layout.grid, width)
            self.execute(physics, ins, inouts, outs)
        return derivatives

    def stats(self) -> Stats:
        """What has happened to this executor's rows, in this process."""
        return self._runner.stats()

    def close(self) -> None:
        """Deliver the collected rows and free the buffers. Exit does this too."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_runner(
    config: ExecutorConfig,
    settings: Settings,
    comm: Any,
    balance: bool,
    policy: Policy | None = None,
) -> Runner:
    """A communicator, if there is one, says which rank this is."""
    if comm is None and not balance:
        return Runner(config, settings, policy)
    try:
        if comm is None:
            raise InputError("balancing needs a communicator, such as comm=MPI.COMM_WORLD")
        comm = check_communicator(comm)
    except InputError as error:
        raise in_domain(config.domain, error) from None
    settings = replace(settings, rank=comm.rank, ranks=comm.size)
    return Runner(config, settings, policy, LoadBalancer(config.domain, comm) if balance else None)


def execute(
    runner: Runner,
    physics: Physics,
    ins: Sequence[Values],
    inouts: Sequence[Values],
    outs: Sequence[Values],
    row_dims: int,
    guard: SubsetGuard | None = None,
) -> None:
    """Check the arguments of a call, and make it. Without a `guard`, any error fails the call."""
    if runner.balancer:
        with runner.balancer.call():
            layout = _lay_out(runner.domain, physics, ins, inouts, outs, row_dims)
            _run_balanced(runner, physics, layout, guard)
        return
    failed, core = False, runner.core
    if row_dims == 1 and callable(physics) and not (guard and guard.needs_whole):
        guarded = partial(guard.compute, physics, (ins, inouts, outs)) if guard else physics
        try:
            if core.execute(guarded, ins, inouts, outs):
                return
        except SubsetFailed:
            failed = True
        if not failed and core.in_debt and (rows := _plain_rows(ins, inouts, outs)):
            began = time.perf_counter_ns()
            physics(list(ins), list(inouts), list(outs))
            core.count_direct_call(rows, time.perf_counter_ns() - began, True)
            return
    layout = _lay_out(runner.domain, physics, ins, inouts, outs, row_dims)
    if not guard:
        runner.run(physics, layout)
        return
    if name := _masked_or_with_unit(layout):
        guard.warn(f"{name} has a mask or a unit")
    elif not (failed or guard.needs_whole):
        try:
            runner.run(guard.around(physics, layout.fields), layout)
            return
        except SubsetFailed:
            failed = True
    _bypass(runner, physics, layout, undo=failed)
    if failed:
        guard.worked_whole()


def _run_balanced(
    runner: Runner, physics: Physics, layout: LayoutTransform, guard: SubsetGuard | None
) -> None:
    """No rank can leave a balanced call to compute its own rows, since the others wait for it."""
    if name := _masked_or_with_unit(layout):
        raise InputError(
            f"{runner.domain}: {name} has a mask or a unit, which other ranks would not get; "
            "pass a plain array"
        )
    try:
        runner.run(guard.around(physics, layout.fields) if guard else physics, layout)
        return
    except SubsetFailed as failure:
        error = failure.__cause__ or failure
    raise error


def _masked_or_with_unit(layout: LayoutTransform) -> str | None:
    """The name of a field that would lose something if its rows were packed."""
    fields = enumerate(layout.given.all)
    return next((layout.name(i) for i, field in fields if has_mask_or_unit(field)), None)


def _bypass(runner: Runner, physics: Physics, layout: LayoutTransform, *, undo: bool) -> None:
    """Run the physics on the caller's whole arrays. With `undo`, an error leaves them unchanged."""
    fields, began = layout.fields, time.perf_counter_ns()
    backup = Backup(fields.outputs) if undo else None
    try:
        call_physics(physics, layout, fields)
    except BaseException:
        if backup:
            backup.restore()
        raise
    layout.write_back(fields.outputs)
    runner.core.count_direct_call(layout.rows, time.perf_counter_ns() - began, False)


def _plain_rows(*kinds: Sequence[Values]) -> int:
    """The rows of a call whose fields are NumPy arrays of one length, in lists; else 0."""
    rows = 0
    for fields in kinds:
        if type(fields) not in (list, tuple):
            return 0
        for field in fields:
            length = len(field) if type(field) is np.ndarray and field.ndim else 0
            if not length or (rows or length) != length:
                return 0
            rows = length
    return rows


def _lay_out(
    domain: str,
    physics: Physics,
    ins: Sequence[Values],
    inouts: Sequence[Values],
    outs: Sequence[Values],
    row_dims: int,
) -> LayoutTransform:
    try:
        if not callable(physics):
            raise InputError(f"the physics must be callable, but is {type(physics).__name__}")
        fields = TensorBundle(_listed("ins", ins), _listed("inouts", inouts), _listed("outs", outs))
        return LayoutTransform(fields, check_row_dims(row_dims))
    except InputError as error:
        raise in_domain(domain, error) from None


def _listed(kind: str, fields: Sequence[Values] | None) -> list[Values]:
    if hasattr(fields, "__dlpack__") or not (fields is None or hasattr(fields, "__iter__")):
        raise InputError(f"{kind} must be a list of arrays, but is {type(fields).__name__}")
    return [] if fields is None else list(fields)
