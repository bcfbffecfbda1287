"""Makes the built-in kind of model: transforms, network and gate."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ams.domain.rows import Rows
from ams.inference.reference import features, forward
from ams.model.network import Gate, Layer, Model
from ams_train.calibration import Trial
from ams_train.division import Division, Task
from ams_train.fitting import Progress, fit
from ams_train.gate import fit_gate


def make_surrogate(
    task: Task,
    division: Division,
    random: np.random.Generator,
    resumed: Progress | None = None,
    keep: Callable[[Progress], None] = lambda progress: None,
) -> Model:
    """The training rows must be thinned. The model is not yet calibrated."""

    def show(progress: Progress) -> None:
        keep(replace(progress, held_from=division.held_from))

    training, margins = division.training, division.margins
    if resumed and resumed.held_from > division.held_from:  # it has trained on held-out rows
        resumed = None
    fitted = fit(
        training,
        task.schema,
        task.tolerance,
        task.parent,
        task.effort,
        random,
        resumed,
        show,
        task.seconds_per_row,
    )
    seen = np.concatenate([training.inputs, division.held_out.inputs])
    transforms, layers = fitted.transforms.bounded(seen, margins.reach), tuple(fitted.layers)
    blank = Layer(np.zeros_like(layers[-1].weight[:1]), np.zeros(1, np.float32))
    model = Model(
        task.schema,
        transforms.inputs,
        transforms.outputs,
        layers,
        Gate((blank,), blank, 1, 0),
        tolerance=task.tolerance,
    )
    known = Rows.concatenate([training, division.undefined])
    errors = Trial.of(model, known, task.tolerance).worst
    hidden = forward(layers[:-1], features(transforms.inputs, known.inputs))
    usable = np.isfinite(hidden).all(axis=1)
    card = {
        "held_from": division.held_from,
        "last_call": int(
            max(part.provenance["call"].max() for part in (training, division.held_out))
        ),
        "training_rows": len(training),
        "width": layers[0].bias.size,
        "reach": margins.reach,
        "underfit": fitted.underfit,
        "curve": [[step, float(f"{error:.3g}")] for step, error in fitted.curve],
    }
    gate = fit_gate(hidden[usable], errors[usable], margins.limit, random)
    return replace(model, gate=gate, card=card)
