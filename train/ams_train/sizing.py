"""Chooses a model's parts and size, and a round's rows and steps, by what the physics costs."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from ams.domain.schema import Schema
from ams.model.network import Model

WIDTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_FREE_WIDTH = 128  # up to this width, a network trains in seconds whatever the physics costs
_TORCH_WIDTH = 192  # from this width on, torch gains more from many cores than its overhead costs

LEAST_TRAINING_ROWS = 20_000
MAX_TRAINING_VALUES = 1 << 24  # rows times columns; this bounds the trainer's memory
_ROWS_PER_MICROSECOND = 1000  # that a round may train on, for each that a row of physics takes

# Times on one core with AVX-512. They decide only orders of magnitude.
_KERNEL_SECONDS = 3e-11  # for a multiplication in the kernel, with its addition
_ENSEMBLE_SECONDS = 3e-7  # for a row, beside its multiplications
_TRAINING_SECONDS = 1.3e-11  # for a floating-point operation in a step
_GPU_STEP_SECONDS = 4e-3  # assumed, not measured: launching a step's small kernels dominates

# The share of the physics' time that a second member and its neighbours may add to each row, which
# is the share of the rows that they can be expected to save: where answers feed back or the
# critic has failed; where inputs drift; and once the lineage has them.
_HARD_SAVING, _DRIFT_SAVING, _KEPT_SAVING = 0.05, 0.002, 0.1
_SEARCH_SHARE = 0.005  # of the physics' time, for more than the fewest neighbours
_NEIGHBOURS = (256, 512, 1024, 2048, 4096, 8192)
_MAX_NEIGHBOUR_VALUES = 1 << 20
_GROWTH_GAIN = 0.3  # the share of the misses that the next width takes away

# A round trains for this share of the time that the physics took for its rows, up to a limit.
_TIME_SHARE, _MAX_ROUND_SECONDS = 0.1, 120.0
_STEPS_TO_GROW = 2500  # a wider network is worth starting only if a round can give it these steps


@dataclass(frozen=True)
class Budget:
    """What the physics costs, and what the training job has."""

    seconds_per_row: float = 0.0  # 0 if it is not known
    cores: int = 1
    gpus: int = 0


@dataclass(frozen=True)
class Design:
    """`widths` run from the inputs to the outputs. With two members there is no critic."""

    widths: tuple[int, ...]
    members: int = 1
    neighbours: int = 0

    @property
    def weights(self) -> int:
        """Of one member."""
        return sum(a * b for a, b in itertools.pairwise(self.widths))

    @property
    def batch(self) -> int:
        """Rows for each step: enough that the optimiser's own products do not dominate."""
        return max(256, 2 * self.widths[1])

    @property
    def row_seconds(self) -> float:
        """What a prediction takes."""
        if self.members == 1:
            return _KERNEL_SECONDS * (self.weights + self.widths[1] ** 2)  # with the gate
        products = 2 * self.weights + self.neighbours * self.widths[0]
        return _KERNEL_SECONDS * products + _ENSEMBLE_SECONDS

    def wider(self) -> "Design":
        """The same with the next width, if there is one."""
        first, width, *_, last = self.widths
        width = next((larger for larger in WIDTHS if larger > width), width)
        return replace(self, widths=(first, *[width] * (len(self.widths) - 2), last))


def most_training_rows(schema: Schema, seconds_per_row: float) -> int:
    """How many rows a round trains on at most."""
    worthwhile = max(LEAST_TRAINING_ROWS, round(_ROWS_PER_MICROSECOND * 1e6 * seconds_per_row))
    return min(worthwhile, MAX_TRAINING_VALUES // (schema.n_inputs + schema.n_outputs))


def choose_design(
    schema: Schema,
    parent: Model | None,
    rows: int,
    budget: Budget,
    *,
    hard: bool,
    drifting: bool = False,
) -> Design:
    """The next model. `hard` says that a critic is unlikely to be enough.

    On inputs that are not `drifting` either, a critic refuses fewer rows than an ensemble.
    """
    n_in, n_out = schema.n_inputs, schema.n_outputs
    width = WIDTHS[int(np.searchsorted([2, 4, 24, 128], max(n_in, n_out // 2)))]
    single = Design((n_in, *[width] * 3, n_out))
    if hard:  # a fourth layer gains more than a wider third, for the same time
        width = WIDTHS[int(np.searchsorted([1, 2, 64, 128], max(n_in, n_out // 2)))]
    pair = Design((n_in, *[width] * (3 + hard), n_out), 2, _NEIGHBOURS[0])

    kept = bool(parent and parent.ensemble)
    saving = _KEPT_SAVING if kept else _HARD_SAVING if hard else _DRIFT_SAVING * drifting
    pays = pair.row_seconds - single.row_seconds < saving * budget.seconds_per_row
    if not budget.seconds_per_row:
        pays = kept or hard
    design = replace(pair, neighbours=_neighbours(schema, budget)) if pays else single
    if not (parent and parent.card.training and len(parent.members) == design.members):
        return design

    design = replace(design, widths=(n_in, *(layer.bias.size for layer in parent.layers)))
    wider = design.wider()
    width = wider.widths[1]
    affordable = width <= _FREE_WIDTH and design.members == 1
    affordable |= affordable_steps(wider, rows, budget) >= _STEPS_TO_GROW
    grows = parent.card.training.underfit and 2 * rows * n_out > width**2 and affordable
    return wider if grows else design


def growth_pays(design: Design, miss_share: float, seconds_per_row: float) -> bool:
    """Whether the physics that a wider network would save is worth more than its own time."""
    more = design.wider().row_seconds - design.row_seconds
    return not seconds_per_row or _GROWTH_GAIN * miss_share * seconds_per_row > more


def torch_device(design: Design, budget: Budget) -> str | None:
    """Where torch should train the members, or None if the native steps are quicker."""
    if budget.gpus:
        return "cuda"
    return "cpu" if budget.cores > design.members and design.widths[1] >= _TORCH_WIDTH else None


def affordable_steps(design: Design, rows: int, budget: Budget) -> int:
    """The steps for each member that take the round's share of the physics' time."""
    # The forward and backward passes, and then SOAP's rotations and factors.
    squares = sum(a * b * (a + b) for a, b in itertools.pairwise(design.widths))
    step = _TRAINING_SECONDS * (6 * design.batch * design.weights + 5 * squares) * design.members
    device = torch_device(design, budget)
    if device == "cuda":
        step = min(step, _GPU_STEP_SECONDS * design.members)
    else:
        step /= budget.cores if device else min(budget.cores, design.members)
    return round(min(_MAX_ROUND_SECONDS, _TIME_SHARE * rows * budget.seconds_per_row) / step)


def _neighbours(schema: Schema, budget: Budget) -> int:
    most = _MAX_NEIGHBOUR_VALUES / (schema.n_inputs + schema.n_outputs)
    if budget.seconds_per_row:
        seconds = _SEARCH_SHARE * budget.seconds_per_row
        most = min(most, seconds / (_KERNEL_SECONDS * schema.n_inputs))
    return max(count for count in _NEIGHBOURS if count <= max(most, _NEIGHBOURS[0]))
