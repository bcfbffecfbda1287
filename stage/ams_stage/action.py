"""A user's class that filters or transforms rows before they are written."""

import importlib.util
import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ams.arrays import Array, join
from ams.domain.rows import Reason, Rows
from ams.errors import InputError


@dataclass(frozen=True)
class ActionSource:
    """Where the class is. It comes from the command line, never from the broker."""

    file: Path
    name: str


class UserAction:
    """Calls an instance's `data_cb(inputs, outputs[, domain])` and `update_model_cb`."""

    def __init__(self, source: ActionSource) -> None:
        self._instance = _instantiate(source)
        if not callable(getattr(self._instance, "data_cb", None)):
            raise InputError(f"{source.name} needs a method data_cb(inputs, outputs)")
        self._wants_domain = "domain" in inspect.signature(self._instance.data_cb).parameters

    def apply(self, domain: str, rows: Rows) -> Rows:
        """Raises whatever the user's code does, or `InputError` if its result is unusable."""
        named = {"domain": domain} if self._wants_domain else {}
        result = self._instance.data_cb(rows.inputs.copy(), rows.outputs.copy(), **named)
        if isinstance(result, np.ndarray) and result.dtype == bool and result.shape == (len(rows),):
            return rows[result]
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError("data_cb must return (inputs, outputs), or one boolean for each row")
        inputs, outputs = (join([np.asarray(array)]) for array in result)
        wanted = [(len(inputs), array.shape[1]) for array in (rows.inputs, rows.outputs)]
        if [inputs.shape, outputs.shape] != wanted:
            raise InputError(
                f"data_cb returned the shapes {inputs.shape} and {outputs.shape}, but must keep "
                f"the columns and return {wanted[0]} and {wanted[1]}"
            )
        return Rows(inputs, outputs, _provenance(rows, inputs))

    def new_model(self, domain: str, entry: Any) -> None:
        if hear := getattr(self._instance, "update_model_cb", None):
            hear(domain, entry)


def _instantiate(source: ActionSource) -> Any:
    spec = importlib.util.spec_from_file_location(f"ams_action_{source.file.stem}", source.file)
    if not (spec and spec.loader and source.file.is_file()):
        raise InputError(f"{source.file} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(source.file.parent))  # for the file's own imports
    try:
        spec.loader.exec_module(module)
        classes = {name: item for name, item in vars(module).items() if inspect.isclass(item)}
        if source.name in classes:
            return classes[source.name]()
    except Exception as error:
        raise InputError(f"cannot load {source.name} from {source.file}: {error!r}") from None
    raise InputError(
        f"{source.file} has no class {source.name}; it has {', '.join(classes) or 'none'}"
    )


def _provenance(before: Rows, inputs: Array) -> Array:
    """Follow rows by their inputs; if those have changed, by their place; else they are new."""
    if np.array_equal(inputs, before.inputs, equal_nan=True):
        return before.provenance
    places = {row.tobytes(): place for place, row in enumerate(before.inputs.astype(inputs.dtype))}
    found = np.array([places.get(row.tobytes(), -1) for row in inputs], int)
    if len(inputs) == len(before) and (found < 0).any():
        return before.provenance
    provenance: Array = before.provenance[found]
    provenance["reason"][found < 0] = Reason.IMPORTED
    provenance["drawn"][found < 0] = before.provenance["drawn"].all()
    return provenance
