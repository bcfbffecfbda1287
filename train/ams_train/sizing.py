"""Sizes a model's architecture, and a round's rows and steps, by what the physics costs."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from ams.data.schema import Schema
from ams.model.network import Model
from ams.store.training import COSTLY_ROW_SECONDS

WIDTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_FREE_WIDTH = 128  # up to this width, a network trains in seconds whatever the physics costs
_TORCH_WIDTH = 192  # from this width on, torch gains more from many cores than its overhead costs

LEAST_TRAINING_ROWS = 20_000
_SCARCE_ROWS = 2000  # with fewer, an error estimator can hardly be calibrated
MAX_TRAINING_VALUES = 1 << 24  # rows times columns; this bounds the trainer's memory
_ROWS_PER_MICROSECOND = 1000  # training rows for each microsecond that a row of physics takes

# Times on one core with AVX-512. They decide only orders of magnitude.
_KERNEL_SECONDS = 3e-11  # for a multiplication in the kernel, with its addition
_ENSEMBLE_SECONDS = 3e-7  # for a row, beside its multiplications
_KRIGING_SECONDS = 1.3e-10  # for each pair of a stencil's neighbours, and each column
_FACTORISING_COLUMNS = 25  # the stencil's equations take as long to solve as so many columns
_TRAINING_SECONDS = 1.3e-11  # for a floating-point operation in a step
_GPU_STEP_SECONDS = 4e-3  # assumed, not measured: launching a step's small kernels dominates

# The share of the rows that an ensemble is expected to save, and so the share of the physics' time
# that it may add to each row. In order: where answers feed back or the error estimator has failed;
# where inputs drift; and where the parent is already an ensemble.
_HARD_SAVING, _DRIFT_SAVING, _KEPT_SAVING = 0.05, 0.002, 0.1
_SEARCH_SHARE = 0.005  # of the physics' time, for more than the fewest neighbours
_NEIGHBOURS = (256, 512, 1024, 2048, 4096, 8192)
_MAX_NEIGHBOUR_VALUES = 1 << 20
_KRIGING_SHARE = 0.02  # of the physics' time, for a stencil of more than the nearest neighbour
_STENCILS = (1, 8, 16, 32)
_FEW_INPUTS = 16  # up to this many, the largest stencil does no better than the one before it
_GROWTH_GAIN = 0.3  # the share of the misses that the next width takes away

# A round trains for this share of the time that the physics took for its rows, up to a limit.
_TIME_SHARE, _MAX_ROUND_SECONDS = 0.1, 120.0
_STEPS_TO_GROW = 2500  # a wider network is worth starting only if a round can give it these steps


@dataclass(frozen=True)
class TrainingBudget:
    """The cost of the physics, and the cores and GPUs of the training job."""

    seconds_per_row: float = 0.0  # 0 if it is not known
    cores: int = 1
    gpus: int = 0


@dataclass(frozen=True)
class Architecture:
    """A model's layer `widths`, from inputs to outputs, and its ensemble's size.

    A single network has an error estimator. An ensemble of two `members` has none, and is corrected
    by a `stencil` of so many among the last `neighbours` exact rows.
    """

    widths: tuple[int, ...]
    members: int = 1
    neighbours: int = 0
    stencil: int = 1

    @property
    def weights(self) -> int:
        """The number of weights in one member."""
        return sum(a * b for a, b in itertools.pairwise(self.widths))

    @property
    def batch(self) -> int:
        """The rows in each step: enough that the optimiser's own products do not dominate."""
        return max(256, 2 * self.widths[1])

    @property
    def row_seconds(self) -> float:
        """The estimated time to predict one row."""
        if self.members == 1:
            return _KERNEL_SECONDS * (self.weights + self.widths[1] ** 2)  # with the gate
        products = 2 * self.weights + self.neighbours * self.widths[0]
        kriging = _kriging_seconds(self.stencil, self.widths[0] + self.widths[-1])
        return _KERNEL_SECONDS * products + _ENSEMBLE_SECONDS + kriging

    def wider(self) -> "Architecture":
        """This architecture with the next larger hidden width, if there is one."""
        first, width, *_, last = self.widths
        width = next((larger for larger in WIDTHS if larger > width), width)
        return replace(self, widths=(first, *[width] * (len(self.widths) - 2), last))


def max_training_rows(schema: Schema, seconds_per_row: float) -> int:
    """How many rows a round trains on at most."""
    worthwhile = max(LEAST_TRAINING_ROWS, round(_ROWS_PER_MICROSECOND * 1e6 * seconds_per_row))
    return min(worthwhile, MAX_TRAINING_VALUES // (schema.n_inputs + schema.n_outputs))


def choose_architecture(
    schema: Schema,
    parent: Model | None,
    rows: int,
    budget: TrainingBudget,
    *,
    hard: bool,
    drifting: bool = False,
) -> Architecture:
    """Choose between a single network and an ensemble, and whether to grow the parent's width.

    `hard` says that an error estimator is unlikely to suffice. Where inputs are neither hard nor
    `drifting`, an estimator refuses fewer rows than an ensemble does.
    """
    n_in, n_out = schema.n_inputs, schema.n_outputs
    hard |= budget.seconds_per_row >= COSTLY_ROW_SECONDS and rows < _SCARCE_ROWS
    width = WIDTHS[int(np.searchsorted([2, 4, 24, 128], max(n_in, n_out // 2)))]
    single = Architecture((n_in, *[width] * 3, n_out))
    if hard:  # a fourth layer gains more than a wider third, for the same time
        width = WIDTHS[int(np.searchsorted([1, 2, 64, 128], max(n_in, n_out // 2)))]
    pair = Architecture((n_in, *[width] * (3 + hard), n_out), 2, _NEIGHBOURS[0])

    kept = bool(parent and parent.ensemble)
    saving = _KEPT_SAVING if kept else _HARD_SAVING if hard else _DRIFT_SAVING * drifting
    pays = pair.row_seconds - single.row_seconds < saving * budget.seconds_per_row
    if not budget.seconds_per_row:
        pays = kept or hard
    pair = replace(pair, neighbours=_neighbours(schema, budget), stencil=_stencil(schema, budget))
    architecture = pair if pays else single
    if not (parent and parent.card.training and len(parent.members) == architecture.members):
        return architecture

    architecture = replace(
        architecture, widths=(n_in, *(layer.bias.size for layer in parent.layers))
    )
    wider = architecture.wider()
    width = wider.widths[1]
    affordable = width <= _FREE_WIDTH and architecture.members == 1
    affordable |= affordable_steps(wider, rows, budget) >= _STEPS_TO_GROW
    grows = parent.card.training.underfit and 2 * rows * n_out > width**2 and affordable
    return wider if grows else architecture


def growth_pays(architecture: Architecture, miss_share: float, seconds_per_row: float) -> bool:
    """Whether the physics that a wider network would save is worth more than its own time."""
    more = architecture.wider().row_seconds - architecture.row_seconds
    return not seconds_per_row or _GROWTH_GAIN * miss_share * seconds_per_row > more


def torch_device(architecture: Architecture, budget: TrainingBudget) -> str | None:
    """The device on which torch should train, or None if the native optimiser is quicker."""
    if budget.gpus:
        return "cuda"
    return (
        "cpu"
        if budget.cores > architecture.members and architecture.widths[1] >= _TORCH_WIDTH
        else None
    )


def affordable_steps(architecture: Architecture, rows: int, budget: TrainingBudget) -> int:
    """The steps for each member that fit in `_TIME_SHARE` of the physics' time for the rows."""
    # The forward and backward passes, and then SOAP's rotations and factors.
    squares = sum(a * b * (a + b) for a, b in itertools.pairwise(architecture.widths))
    step = (
        _TRAINING_SECONDS
        * (6 * architecture.batch * architecture.weights + 5 * squares)
        * architecture.members
    )
    device = torch_device(architecture, budget)
    if device == "cuda":
        step = min(step, _GPU_STEP_SECONDS * architecture.members)
    else:
        step /= budget.cores if device else min(budget.cores, architecture.members)
    return round(min(_MAX_ROUND_SECONDS, _TIME_SHARE * rows * budget.seconds_per_row) / step)


def _neighbours(schema: Schema, budget: TrainingBudget) -> int:
    most = _MAX_NEIGHBOUR_VALUES / (schema.n_inputs + schema.n_outputs)
    if budget.seconds_per_row:
        seconds = _SEARCH_SHARE * budget.seconds_per_row
        most = min(most, seconds / (_KERNEL_SECONDS * schema.n_inputs))
    return max(count for count in _NEIGHBOURS if count <= max(most, _NEIGHBOURS[0]))


def _stencil(schema: Schema, budget: TrainingBudget) -> int:
    columns = schema.n_inputs + schema.n_outputs
    seconds = _KRIGING_SHARE * budget.seconds_per_row or math.inf
    sizes = _STENCILS if schema.n_inputs > _FEW_INPUTS else _STENCILS[:-1]
    return max(size for size in sizes if _kriging_seconds(size, columns) <= seconds)


def _kriging_seconds(stencil: int, columns: int) -> float:
    return _KRIGING_SECONDS * stencil * (stencil - 1) * (columns + _FACTORISING_COLUMNS)
