"""Fits a model's networks, with their loss measured in tolerances."""

import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.inference.reference import features
from ams.model.network import Layer, Model
from ams_train.division import Task
from ams_train.feedback import find_feedback
from ams_train.sizing import Design, affordable_steps, choose_design, growth_pays, torch_device
from ams_train.soap import State, descend, random_layers, worst_errors
from ams_train.transforms import Transforms, choose_transforms, sensitivity

log = logging.getLogger("ams.train")

_COLD_STEPS, _COLD_RATE = 1500, 0.015
_WARM_STEPS, _WARM_RATE = 3000, 0.002
# A network that is far from fitting its rows gains from longer strides.
_UNDERFIT_RATE = 0.006
_MAX_WORK = 5 * 64**2  # effort times width squared: a slow round leaves the model out of date
_POOR = 0.05  # of the rows, beyond half the tolerance: then the network underfits
# In tolerances, by the number of members. An ensemble's answers tend to feed back, and then even
# errors well within the tolerance stir up the inputs.
_KNEES = {1: 0.7, 2: 0.15}
_CURVE_POINTS = 40
_FOCUS = 3  # a batch takes this many times their share from the rows that matter most
_FAILED_EFFORT = 1.5  # an effort above this follows several rounds that brought nothing
_DRIFTING_SHARE = 0.02
_CHUNK_VALUES = 1 << 20

Curve = list[tuple[int, float]]  # steps, and the median error in tolerances


@dataclass(frozen=True)
class Fit:
    design: Design
    feedback: Array
    transforms: Transforms
    members: list[list[Layer]]
    underfit: bool  # even after a second round, and a wider network would pay
    curve: Curve  # of the first member


@dataclass(frozen=True)
class Progress:
    """How far a member's fit has come. One from a parent is `warm`, and is only `refining`."""

    transforms: Transforms
    widths: list[int]
    effort: float
    warm: bool
    refining: bool
    state: State
    held_from: int = 0  # the rows that it has not trained on, as in `Split`
    member: int = 0


def fit(
    rows: Rows,
    task: Task,
    random: np.random.Generator,
    resumed: Mapping[int, Progress] = {},
    keep: Callable[[Progress], None] = lambda progress: None,
) -> Fit:
    """Train on finite rows, newest first.

    Each member goes on from its entry in `resumed`, which `keep` was shown in a fit that was
    killed, or else from the task's parent, if the transforms still suit the rows.
    """
    parent, feedback = _parent_and_feedback(rows, task)
    failing = task.parent and not task.parent.card.calibration and task.effort > _FAILED_EFFORT
    hard = bool(failing or (feedback >= 0).any())
    design = choose_design(
        task.schema, task.parent, len(rows), task.budget, hard=hard, drifting=_is_drifting(rows)
    )
    transforms, starts = _start(rows, task, parent, feedback, design, random)
    warm = len(starts) > 0

    effort = min(task.effort, max(1, _MAX_WORK / design.widths[1] ** 2))
    if design.members > 1:  # a rank adapts such a model itself, and each round costs twice as much
        effort = 0.5 * effort**0.5
    table = _table(transforms, rows, task)
    # More steps help only as far as the parent misses rows that it has been trained on. Otherwise
    # new states are the trouble, and a short round brings them into the model sooner.
    need = min(1, _poor_share(starts[0], table[len(table) // 2 :]) / _POOR) if warm else 0
    effort = max(effort, need * affordable_steps(design, len(rows), task.budget) / _WARM_STEPS)

    first = resumed.get(0)
    if first and tuple(first.widths) == design.widths and first.transforms.suit(rows):
        transforms, effort, warm = first.transforms, first.effort, first.warm
        resumed = {m: each for m, each in resumed.items() if each.transforms.same(transforms)}
        table = _table(transforms, rows, task)
        log.info("resuming a fit from step %d of its checkpoint", first.state.step)
    else:
        resumed = {}
    fresh = Progress(transforms, list(design.widths), effort, warm, warm, State(0, {}, 0.0))
    device, randoms = torch_device(design, task.budget), random.spawn(design.members)

    def fit_member(m: int) -> tuple[list[Layer], Curve]:
        layers = starts[m] if starts else random_layers(design.widths, randoms[m])
        progress = resumed.get(m) or replace(fresh, member=m)
        with np.errstate(all="ignore"):
            return _fit_member(layers, table, progress, design, device, randoms[m], keep)

    if task.budget.cores > 1 and design.members > 1 and not device:
        with ThreadPoolExecutor(design.members) as threads:  # the native steps release the GIL
            fitted = list(threads.map(fit_member, range(design.members)))
    else:
        fitted = [fit_member(m) for m in range(design.members)]
    layers, errors = fitted[0]
    poor = _poor_share(layers, table) if warm else 0.0
    underfit = poor > _POOR and growth_pays(design, poor, task.budget.seconds_per_row)
    curve = [x for x in errors[:: -(len(errors) // _CURVE_POINTS + 1)][::-1] if math.isfinite(x[1])]
    return Fit(design, feedback, transforms, [layers for layers, _ in fitted], underfit, curve)


def _is_drifting(rows: Rows) -> bool:
    """Whether many of the newest twentieth of the rows lie beyond the range of the oldest 90%."""
    newest, older = rows.inputs[: len(rows) // 20 + 1], rows.inputs[len(rows) // 10 :]
    beyond = ((newest < older.min(axis=0)) | (newest > older.max(axis=0))).any(axis=1)
    by_chance = 2 * older.shape[1] / len(older)
    return bool(beyond.mean() > _DRIFTING_SHARE + 3 * by_chance)


def _parent_and_feedback(rows: Rows, task: Task) -> tuple[Model | None, Array]:
    """The parent's feedback stands, unless the rows show clearly more. Then it is no start."""
    found, parent = find_feedback(rows, task.schema, task.tolerance), task.parent
    if not (parent and parent.card.training):
        return None, found
    known = np.array(parent.card.training.feedback or [-1] * len(found))
    return (None, found) if np.sum(found >= 0) > 1.1 * np.sum(known >= 0) else (parent, known)


def _start(
    rows: Rows,
    task: Task,
    parent: Model | None,
    feedback: Array,
    design: Design,
    random: np.random.Generator,
) -> tuple[Transforms, list[list[Layer]]]:
    """The transforms, and each member's layers if they go on from the parent's."""
    if parent and len(parent.members) == design.members:
        old = Transforms(parent.inputs, parent.outputs)
        transforms = old.rescaled(rows, feedback)
        if transforms.suit(rows):
            members = [transforms.carry_over(layers, old) for layers in parent.members]
            return transforms, [
                list(map(_embed, layers, random_layers(design.widths, random)))
                for layers in members
            ]
    return choose_transforms(rows, task.schema, task.tolerance, feedback), []


def _table(transforms: Transforms, rows: Rows, task: Task) -> Array:
    """Features, targets and each target's scale, in float32, as `Loss` describes them."""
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
    progress: Progress,
    design: Design,
    device: str | None,
    random: np.random.Generator,
    keep: Callable[[Progress], None],
) -> tuple[list[Layer], Curve]:
    """A descent from scratch unless `progress` is past it, and a refining one if that is needed."""
    errors: Curve = []

    def run(start: list[Layer], *, refining: bool) -> list[Layer]:
        before = errors[-1][0] + 1 if errors else 0

        def show(state: State) -> None:
            errors.append((before + state.step, state.error))
            keep(replace(progress, refining=refining, state=state))

        steps, rate = (_WARM_STEPS, _WARM_RATE) if refining else (_COLD_STEPS, _COLD_RATE)
        if progress.warm and _poor_share(start, table) > 4 * _POOR:
            rate = _UNDERFIT_RATE
        resumed = (
            progress.state if progress.state.buffers and progress.refining == refining else None
        )
        return descend(
            start,
            table,
            round(steps * progress.effort),
            rate,
            random,
            focus=_focus(table, start if refining else None),
            batch=design.batch,
            least_knee=_KNEES[design.members],
            device=device,
            resumed=resumed,
            keep=show,
        )

    if not progress.refining:
        layers = run(layers, refining=False)
    if progress.refining or _poor_share(layers, table) > _POOR:
        layers = run(layers, refining=True)
    return layers, errors


def _poor_share(layers: list[Layer], table: Array) -> float:
    return float(np.mean(worst_errors(layers, table[:: len(table) // 4000 + 1]) > 0.5))


def _focus(table: Array, layers: list[Layer] | None) -> tuple[Array, float]:
    """The newest tenth of the rows and the twentieth that `layers` fit worst, and a batch's share.

    Those only if the rest fit: while the network underfits everywhere, favouring some rows harms.
    """
    chosen = np.arange(len(table)) <= len(table) // 10
    if layers:
        errors = worst_errors(layers, table)
        if np.mean(errors > 0.5) < 2 * _POOR:
            chosen |= errors > np.quantile(errors, 0.95)
    return np.flatnonzero(chosen), min(0.5, _FOCUS * float(chosen.mean()))


def _embed(old: Layer, new: Layer) -> Layer:
    """`old` in a layer that may be wider. Its units ignore the new ones, so the function stays."""
    weight, bias = new.weight.copy(), new.bias.copy()
    n_out, n_in = old.weight.shape
    weight[:n_out] = 0
    weight[:n_out, :n_in], bias[:n_out] = old.weight, old.bias
    return Layer(weight, bias, new.activation)
