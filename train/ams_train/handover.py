"""What a round leaves in its folder for the user's own jobs, and what it takes from them."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Reason, Rows, whole_call
from ams.errors import FormatError
from ams.files import has_appeared
from ams.model.card import Card
from ams.model.file import read_model
from ams.model.network import Model
from ams.store.shard import Shard, open_hdf5, read_shard, write_shard
from ams.store.training import MODEL_FILE, SELECTED_FILE, TRAINING_FILE
from ams.transport.messages import Origin
from ams_train.calibration import Trial
from ams_train.division import Division, Task
from ams_train.hindsight import Margins

_WITHHELD_FILE = "withheld.h5"
_REACH = 0.03  # of an input's range
# The shares of the training rows that the thresholds to try would accept.
_SHARES = (0.1, 0.3, 0.5, 0.7, 0.85, 0.93, 0.98)


def write_division(
    folder: Path, origin: Origin, division: Division, through: dict[str, int]
) -> None:
    notes = {
        "held_out": len(division.held_out),
        "held_from": division.held_from,
        "margins": asdict(division.margins),
        "through": through,
        "repeated": division.repeated.tolist(),
    }
    withheld = Rows.concatenate([division.held_out, division.undefined])
    write_shard(folder / TRAINING_FILE, Shard(origin, division.training))
    write_shard(folder / _WITHHELD_FILE, Shard(origin, withheld, {}, notes))


def read_division(folder: Path, task: Task, *, selected: bool) -> tuple[Division, dict[str, int]]:
    """What `write_division` got, but with the user's choice of rows if they are `selected`."""
    withheld = read_shard(folder / _WITHHELD_FILE)
    notes, rows = withheld.metadata, withheld.rows
    if selected:
        training = _selection(folder / SELECTED_FILE, task)
    else:
        training = read_shard(folder / TRAINING_FILE).rows
    held_out, undefined = rows[: notes["held_out"]], rows[notes["held_out"] :]
    margins = Margins(**notes["margins"])
    repeated = np.array(notes["repeated"], bool)
    division = Division(training, undefined, held_out, notes["held_from"], margins, repeated)
    return division, notes["through"]


def users_model(folder: Path, task: Task, division: Division) -> tuple[Model, Array]:
    """The model of the user's job, kept to the inputs' range, and thresholds to try for it.

    Its score has no known scale, so the thresholds come from the rows that it trained on.
    """
    if not has_appeared(folder / MODEL_FILE):
        raise FormatError("the training job wrote no model to {output}; use ams.export_mlp")
    model = read_model(folder / MODEL_FILE)
    if difference := model.schema.difference(task.schema):
        raise FormatError(f"the training job's model does not fit the domain: {difference}")
    seen = np.concatenate([division.training.inputs, division.held_out.inputs])
    inputs, reach = model.inputs.copy(), _REACH * np.ptp(seen, axis=0)
    inputs["low"] = np.maximum(inputs["low"], seen.min(axis=0) - reach)
    inputs["high"] = np.minimum(inputs["high"], seen.max(axis=0) + reach)
    card = Card(training_rows=len(division.training))
    model = replace(
        model,
        schema=task.schema,
        inputs=inputs,
        threshold=None,
        tolerance=task.tolerance,
        card=card,
    )
    scores = Trial.of(model, division.training, task.tolerance).scores
    scores = scores[np.isfinite(scores)]
    if not len(scores):
        raise FormatError("the training job's model gives no finite answer")
    marks = np.quantile(scores, [*_SHARES, 1]).astype(np.float32)
    return model, np.unique(np.nextafter(marks, np.float32(np.inf)))


def _selection(path: Path, task: Task) -> Rows:
    if not has_appeared(path):
        raise FormatError("the selection job wrote no file to {output}")
    with open_hdf5(path) as file:
        inputs, outputs = (np.asarray(file[name], float) for name in ("inputs", "outputs"))
    count, widths = len(inputs), (task.schema.n_inputs, task.schema.n_outputs)
    if not count or (inputs.size, outputs.size) != (count * widths[0], count * widths[1]):
        raise FormatError(
            f"the selection job wrote inputs {inputs.shape} and outputs {outputs.shape}, but must "
            f"write some rows of {widths[0]} and {widths[1]} columns"
        )
    provenance = whole_call(count, 0, Reason.IMPORTED)
    provenance["drawn"] = 0  # chosen rows are no sample to calibrate on
    return Rows(inputs.reshape(count, -1), outputs.reshape(count, -1), provenance)
