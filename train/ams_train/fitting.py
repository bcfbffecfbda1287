"""Fits a model's networks, with their loss measured in tolerances."""

import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from ams.arrays import Array
from ams.data.rows import Rows
from ams.model.network import Layer, Model
from ams.model.reference import features
from ams_train.data_split import TrainingTask
from ams_train.feedback import find_feedback
from ams_train.sizing import (
    Architecture,
    affordable_steps,
    choose_architecture,
    growth_pays,
    torch_device,
)
from ams_train.soap import OptimizerState, optimize, random_layers, worst_errors
from ams_train.transforms import Transforms, choose_transforms, sensitivity

log = logging.getLogger("ams.train")

_COLD_STEPS, _COLD_RATE = 1500, 0.015
_WARM_STEPS, _WARM_RATE = 3000, 0.002
# A network that underfits badly gains from a higher learning rate.
_UNDERFIT_RATE = 0.006
_MAX_WORK = 5 * 64**2  # caps effort * width**2, since a slow round gives a stale model
_UNDERFIT_SHARE = 0.05  # it underfits if more rows than this exceed half the tolerance
# The least knee of the loss, in tolerances, by the number of members. An ensemble's answers tend to
# feed back, and then even errors well within the tolerance perturb later inputs.
_KNEES = {1: 0.7, 2: 0.15}
_CURVE_POINTS = 40
_FOCUS = 3  # the factor by which `_focus` oversamples its rows
_FAILED_EFFORT = 1.5  # an effort above this follows several rounds that brought nothing
_OUTRUN = 10  # times the error on trained rows; an igniting flame has 20 to 50
_DRIFTING_SHARE = 0.02
_CHUNK_VALUES = 1 << 20

Curve = list[tuple[int, float]]  # steps, and the median error in tolerances


@dataclass(frozen=True)
class FitResult:
    """The trained networks of a model, with their architecture and transforms."""

    architecture: Architecture
    feedback: Array
    transforms: Transforms
    members: list[list[Layer]]
    underfit: bool  # it still underfits after a warm start, and a wider network would pay
    curve: Curve  # of the first member


@dataclass(frozen=True)
class FitProgress:
    """How far one member's fit has come: what a checkpoint holds.

    A fit has an initial phase and a `refining` phase at a lower learning rate. A `warm` start, from
    the parent's weights, has only the second.
    """

    transforms: Transforms
    widths: list[int]
    effort: float
    warm: bool
    refining: bool
    state: OptimizerState
    held_from: int = 0  # as in `HoldOut`
    member: int = 0


def fit(
    rows: Rows,
    task: TrainingTask,
    random: np.random.Generator,
    resumed: Mapping[int, FitProgress] = {},
    on_progress: Callable[[FitProgress], None] = lambda progress: None,
) -> FitResult:
    """Train each member on finite rows, which are sorted newest first.

    `on_progress` is called every few steps. A member starts from its entry in `resumed`, if a
    killed fit has left one, or else from the parent's weights, if the parent's transforms are still
    valid for the rows, or else from random weights.
    """
    parent, feedback = _parent_and_feedback(rows, task)
    failing = task.parent and not task.parent.card.calibration and task.effort > _FAILED_EFFORT
    hard = bool(failing or (feedback >= 0).any())
    architecture = choose_architecture(
        task.schema, task.parent, len(rows), task.budget, hard=hard, drifting=_is_drifting(rows)
    )
    transforms, starts = _start(rows, task, parent, feedback, architecture, random)
    warm = len(starts) > 0

    effort = min(task.effort, max(1, _MAX_WORK / architecture.widths[1] ** 2))
    if (
        architecture.members > 1
    ):  # a rank adapts such a model itself, and each round costs twice as much
        effort = 0.5 * effort**0.5
    table = _table(transforms, rows, task)
    # More steps help only if the parent misses rows that it was trained on. Otherwise the misses
    # are new states, and a short round brings them into the model sooner.
    need = (
        min(1, _underfit_share(starts[0], table[len(table) // 2 :]) / _UNDERFIT_SHARE)
        if warm
        else 0
    )
    if need and parent and parent.card.training:
        unseen = np.count_nonzero(rows.provenance["call"] > parent.card.training.last_call)
        need *= _worth_of_fitting(starts[0], table[:unseen], table[len(table) // 2 :])
    effort = max(
        effort, need * affordable_steps(architecture, len(rows), task.budget) / _WARM_STEPS
    )

    first = resumed.get(0)
    if (
        first
        and tuple(first.widths) == architecture.widths
        and first.transforms.are_valid_for(rows)
    ):
        transforms, effort, warm = first.transforms, first.effort, first.warm
        resumed = {m: each for m, each in resumed.items() if each.transforms.same(transforms)}
        table = _table(transforms, rows, task)
        log.info("resuming a fit from step %d of its checkpoint", first.state.step)
    else:
        resumed = {}
    fresh = FitProgress(
        transforms, list(architecture.widths), effort, warm, warm, OptimizerState(0, {}, 0.0)
    )
    device, randoms = torch_device(architecture, task.budget), random.spawn(architecture.members)

    def fit_member(m: int) -> tuple[list[Layer], Curve]:
        layers = starts[m] if starts else random_layers(architecture.widths, randoms[m])
        progress = resumed.get(m) or replace(fresh, member=m)
        with np.errstate(all="ignore"):
            return _fit_member(
                layers, table, progress, architecture, device, randoms[m], on_progress
            )

    if task.budget.cores > 1 and architecture.members > 1 and not device:
        with ThreadPoolExecutor(
            architecture.members
        ) as threads:  # the native steps release the GIL
            fitted = list(threads.map(fit_member, range(architecture.members)))
    else:
        fitted = [fit_member(m) for m in range(architecture.members)]
    layers, errors = fitted[0]
    poor = _underfit_share(layers, table) if warm else 0.0
    underfit = poor > _UNDERFIT_SHARE and growth_pays(
        architecture, poor, task.budget.seconds_per_row
    )
    curve = [x for x in errors[:: -(len(errors) // _CURVE_POINTS + 1)][::-1] if math.isfinite(x[1])]
    return FitResult(
        architecture, feedback, transforms, [layers for layers, _ in fitted], underfit, curve
    )


def _is_drifting(rows: Rows) -> bool:
    """Whether many of the newest twentieth of the rows lie beyond the range of the oldest 90%."""
    newest, older = rows.inputs[: len(rows) // 20 + 1], rows.inputs[len(rows) // 10 :]
    beyond = ((newest < older.min(axis=0)) | (newest > older.max(axis=0))).any(axis=1)
    by_chance = 2 * older.shape[1] / len(older)
    return bool(beyond.mean() > _DRIFTING_SHARE + 3 * by_chance)


def _parent_and_feedback(rows: Rows, task: TrainingTask) -> tuple[Model | None, Array]:
    """The model to start from, and the feedback map.

    The parent's map is kept, unless the rows show over 10% more feedback. Then training starts from
    scratch.
    """
    found, parent = find_feedback(rows, task.schema, task.tolerance), task.parent
    if not (parent and parent.card.training):
        return None, found
    known = np.array(parent.card.training.feedback or [-1] * len(found))
    return (None, found) if np.sum(found >= 0) > 1.1 * np.sum(known >= 0) else (parent, known)


def _start(
    rows: Rows,
    task: TrainingTask,
    parent: Model | None,
    feedback: Array,
    architecture: Architecture,
    random: np.random.Generator,
) -> tuple[Transforms, list[list[Layer]]]:
    """The transforms, and for a warm start each member's initial layers."""
    if parent and len(parent.members) == architecture.members:
        old = Transforms(parent.inputs, parent.outputs)
        transforms = old.rescaled(rows, feedback)
        if transforms.are_valid_for(rows):
            members = [transforms.carry_over(layers, old) for layers in parent.members]
            return transforms, [
                list(map(_widen, layers, random_layers(architecture.widths, random)))
                for layers in members
            ]
    return choose_transforms(rows, task.schema, task.tolerance, feedback), []


def _table(transforms: Transforms, rows: Rows, task: TrainingTask) -> Array:
    """The training table: features, targets and each target's scale, in float32. See `Loss`."""
    n_in, n_out = task.schema.n_inputs, task.schema.n_outputs
    table = np.empty((len(rows), n_in + 2 * n_out), np.float32)
    step = max(1, _CHUNK_VALUES // (n_in + n_out))
    for start in range(0, len(rows), step):
        part, chunk = table[start : start + step], rows[start : start + step]
        part[:, :n_in] = features(transforms.inputs, chunk.inputs)
        part[:, n_in:-n_out] = transforms.targets(chunk)
    table[:, -n_out:] = sensitivity(transforms.outputs, rows.outputs, task.tolerance).clip(max=1e7)
    finite = np.isfinite(table).all(axis=1)
    return table if finite.all() else table[finite]


def _fit_member(
    layers: list[Layer],
    table: Array,
    progress: FitProgress,
    architecture: Architecture,
    device: str | None,
    random: np.random.Generator,
    on_progress: Callable[[FitProgress], None],
) -> tuple[list[Layer], Curve]:
    """Run the initial phase, unless `progress` is past it, and then refine if that is needed."""
    errors: Curve = []

    def run(start: list[Layer], *, refining: bool) -> list[Layer]:
        before = errors[-1][0] + 1 if errors else 0

        def report(state: OptimizerState) -> None:
            errors.append((before + state.step, state.error))
            on_progress(replace(progress, refining=refining, state=state))

        steps, rate = (_WARM_STEPS, _WARM_RATE) if refining else (_COLD_STEPS, _COLD_RATE)
        if progress.warm and _underfit_share(start, table) > 4 * _UNDERFIT_SHARE:
            rate = _UNDERFIT_RATE
        resumed = (
            progress.state if progress.state.buffers and progress.refining == refining else None
        )
        return optimize(
            start,
            table,
            round(steps * progress.effort),
            rate,
            random,
            focus=_focus(table, start if refining else None),
            batch=architecture.batch,
            min_knee=_KNEES[architecture.members],
            device=device,
            resumed=resumed,
            on_progress=report,
        )

    if not progress.refining:
        layers = run(layers, refining=False)
    if progress.refining or _underfit_share(layers, table) > _UNDERFIT_SHARE:
        layers = run(layers, refining=True)
    return layers, errors


def _worth_of_fitting(layers: list[Layer], unseen: Array, trained: Array) -> float:
    """A factor on a round's extra steps. It is below 1 where the inputs outrun the model.

    If the errors on rows that came since are many times those on its own rows, a closer fit gains
    little, and a long round leaves the ranks with a stale model.
    """
    if not len(unseen):
        return 1.0
    new, old = (
        np.median(worst_errors(layers, x[:: len(x) // 2000 + 1])) for x in (unseen, trained)
    )
    return float(min(1, _OUTRUN * old / max(new, 1e-30)) ** 2)


def _underfit_share(layers: list[Layer], table: Array) -> float:
    """The share of the rows whose error exceeds half the tolerance."""
    return float(np.mean(worst_errors(layers, table[:: len(table) // 4000 + 1]) > 0.5))


def _focus(table: Array, layers: list[Layer] | None) -> tuple[Array, float]:
    """The rows to oversample, and the share of each batch that is drawn from them.

    They are the newest tenth, and the twentieth that `layers` fit worst. The latter are added only
    once the rest fit, since oversampling harms a network that underfits everywhere.
    """
    chosen = np.arange(len(table)) <= len(table) // 10
    if layers:
        errors = worst_errors(layers, table)
        if np.mean(errors > 0.5) < 2 * _UNDERFIT_SHARE:
            chosen |= errors > np.quantile(errors, 0.95)
    return np.flatnonzero(chosen), min(0.5, _FOCUS * float(chosen.mean()))


def _widen(old: Layer, new: Layer) -> Layer:
    """Copy `old` into a layer that may be wider, without changing the network's function."""
    weight, bias = new.weight.copy(), new.bias.copy()
    n_out, n_in = old.weight.shape
    weight[:n_out] = 0
    weight[:n_out, :n_in], bias[:n_out] = old.weight, old.bias
    return Layer(weight, bias, new.activation)
