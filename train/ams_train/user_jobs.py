"""The files that a round writes for the user's selection and training jobs, and reads back."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ams.arrays import Array
from ams.data.rows import Reason, Rows, whole_call
from ams.errors import FormatError
from ams.files import has_appeared
from ams.model.card import Card
from ams.model.file import read_model
from ams.model.network import Model
from ams.store.shard import Shard, open_hdf5, read_shard, write_shard
from ams.store.training import MODEL_FILE, SELECTED_FILE, TRAINING_FILE
from ams.transport.messages import StreamHeader
from ams_train.backtest import GuardMargins
from ams_train.calibration import ModelErrors
from ams_train.data_split import DataSplit, TrainingTask

_WITHHELD_FILE = "withheld.h5"
_BOX_MARGIN = 0.03  # of an input's range
# The shares of the training rows that the thresholds to try would accept.
_SHARES = (0.1, 0.3, 0.5, 0.7, 0.85, 0.93, 0.98)


def write_split(
    folder: Path, stream: StreamHeader, split: DataSplit, through: dict[str, int]
) -> None:
    """Write the training rows for the user's jobs, and the other rows to a file of their own."""
    metadata = {
        "held_out": len(split.held_out),
        "held_from": split.held_from,
        "margins": asdict(split.margins),
        "through": through,
        "repeated": split.repeated.tolist(),
    }
    withheld = Rows.concatenate([split.held_out, split.undefined])
    write_shard(folder / TRAINING_FILE, Shard(stream, split.training))
    write_shard(folder / _WITHHELD_FILE, Shard(stream, withheld, {}, metadata))


def read_split(
    folder: Path, task: TrainingTask, *, selected: bool
) -> tuple[DataSplit, dict[str, int]]:
    """Read what `write_split` wrote. If `selected`, the training rows are the user's selection."""
    withheld = read_shard(folder / _WITHHELD_FILE)
    metadata, rows = withheld.metadata, withheld.rows
    if selected:
        training = _selection(folder / SELECTED_FILE, task)
    else:
        training = read_shard(folder / TRAINING_FILE).rows
    held_out, undefined = rows[: metadata["held_out"]], rows[metadata["held_out"] :]
    margins = GuardMargins(**metadata["margins"])
    repeated = np.array(metadata["repeated"], bool)
    split = DataSplit(training, undefined, held_out, metadata["held_from"], margins, repeated)
    return split, metadata["through"]


def read_user_model(folder: Path, task: TrainingTask, split: DataSplit) -> tuple[Model, Array]:
    """The user's model, with its box limited to the data's range, and thresholds to try.

    Its score has no known scale, so the thresholds are quantiles of its scores on the training
    rows.
    """
    if not has_appeared(folder / MODEL_FILE):
        raise FormatError("the training job wrote no model to {output}; use ams.export_mlp")
    model = read_model(folder / MODEL_FILE)
    if difference := model.schema.difference(task.schema):
        raise FormatError(f"the training job's model does not fit the domain: {difference}")
    seen = np.concatenate([split.training.inputs, split.held_out.inputs])
    inputs, margin = model.inputs.copy(), _BOX_MARGIN * np.ptp(seen, axis=0)
    inputs["low"] = np.maximum(inputs["low"], seen.min(axis=0) - margin)
    inputs["high"] = np.minimum(inputs["high"], seen.max(axis=0) + margin)
    card = Card(training_rows=len(split.training))
    model = replace(
        model,
        schema=task.schema,
        inputs=inputs,
        threshold=None,
        tolerance=task.tolerance,
        card=card,
    )
    scores = ModelErrors.of(model, split.training, task.tolerance).scores
    scores = scores[np.isfinite(scores)]
    if not len(scores):
        raise FormatError("the training job's model gives no finite answer")
    quantiles = np.quantile(scores, [*_SHARES, 1]).astype(np.float32)
    return model, np.unique(np.nextafter(quantiles, np.float32(np.inf)))


def _selection(path: Path, task: TrainingTask) -> Rows:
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
    provenance["drawn"] = 0  # selected rows are not a random sample, so none may be held out
    return Rows(inputs.reshape(count, -1), outputs.reshape(count, -1), provenance)
