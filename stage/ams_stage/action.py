"""User actions: a user's class that filters or transforms rows before they are stored."""

import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ams.arrays import Array, join
from ams.data.rows import Reason, Rows
from ams.errors import InputError


@dataclass(frozen=True)
class ActionSource:
    """The file and the name of a user action's class. Calling it makes an `ActionRunner`.

    It comes from the command line, never from the broker, since loading it runs code.
    """

    file: Path
    name: str

    def load(self) -> type[Any]:
        """Run the file, and find the class in it."""
        spec = importlib.util.spec_from_file_location(f"ams_action_{self.file.stem}", self.file)
        if not (spec and spec.loader and self.file.is_file()):
            raise InputError(f"{self.file} is not a Python file")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(self.file.parent))  # for the file's own imports
        with self.user_errors():
            spec.loader.exec_module(module)
        classes = {name: item for name, item in vars(module).items() if inspect.isclass(item)}
        if self.name not in classes:
            raise InputError(
                f"{self.file} has no class {self.name}; it has {', '.join(classes) or 'none'}"
            )
        return classes[self.name]

    @contextmanager
    def user_errors(self) -> Iterator[None]:
        """Turn any exception from the user's code into a one-line `InputError`."""
        try:
            yield
        except Exception as error:
            raise InputError(f"cannot load {self.name} from {self.file}: {error!r}") from None

    def __call__(self) -> "ActionRunner":
        kind = self.load()
        with self.user_errors():
            instance = kind()
        return ActionRunner(instance)


class ActionRunner:
    """Runs a user action: its `data_cb(inputs, outputs[, domain])` and `update_model_cb`."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance
        if not callable(getattr(self._instance, "data_cb", None)):
            raise InputError(f"{type(instance).__name__} needs a method data_cb(inputs, outputs)")
        self._wants_domain = "domain" in inspect.signature(self._instance.data_cb).parameters

    def apply(self, domain: str, rows: Rows, *, any_columns: bool = False) -> Rows:
        """The rows that `data_cb` keeps. With `any_columns` it may change their widths.

        Raises whatever the user's code raises, or `InputError` if its result is unusable.
        """
        named = {"domain": domain} if self._wants_domain else {}
        result = self._instance.data_cb(rows.inputs.copy(), rows.outputs.copy(), **named)
        if isinstance(result, np.ndarray) and result.dtype == bool and result.shape == (len(rows),):
            return rows[result]
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError("data_cb must return (inputs, outputs), or one boolean for each row")
        inputs, outputs = (join([np.asarray(array)]) for array in result)
        if not (len(inputs) or len(outputs)):
            return rows[:0]
        like = (inputs, outputs) if any_columns else (rows.inputs, rows.outputs)
        wanted = [(len(inputs), array.shape[1]) for array in like]
        if [inputs.shape, outputs.shape] != wanted:
            raise InputError(
                f"data_cb returned the shapes {inputs.shape} and {outputs.shape}, but must keep "
                f"the columns and return {wanted[0]} and {wanted[1]}"
            )
        return Rows(inputs, outputs, _provenance(rows, inputs))

    def new_model(self, domain: str, entry: Any) -> None:
        if callback := getattr(self._instance, "update_model_cb", None):
            callback(domain, entry)


def _provenance(before: Rows, inputs: Array) -> Array:
    """The provenance of the rows that an action returned.

    Rows are matched by their inputs. If the inputs changed but the row count did not, they are
    matched by position. Any other row counts as imported.
    """
    if np.array_equal(inputs, before.inputs, equal_nan=True):
        return before.provenance
    positions = {
        row.tobytes(): position for position, row in enumerate(before.inputs.astype(inputs.dtype))
    }
    found = np.array([positions.get(row.tobytes(), -1) for row in inputs], int)
    if len(inputs) == len(before) and (found < 0).any():
        return before.provenance
    provenance: Array = before.provenance[found]
    provenance["reason"][found < 0] = Reason.IMPORTED
    provenance["drawn"][found < 0] = before.provenance["drawn"].all()
    return provenance
