"""Decodes HDF5 datasets by the conventions of netCDF and MATLAB: packing, gaps, axis order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ams.arrays import Array
from ams.errors import FormatError

_MATLAB_NUMBERS = (b"double", b"single", b"logical", b"int", b"uint")
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


def is_variable(dataset: Any) -> bool:
    """False for the helper datasets of netCDF's dimensions and of MATLAB's cell arrays."""
    return not (_text(dataset, "NAME").startswith(_BARE_DIMENSION) or dataset.name.startswith("/#"))


@dataclass(frozen=True)
class Variable:
    """A dataset that is sliced by rows. If `transposed`, the rows are on its last axis."""

    name: str
    dataset: Any
    transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dataset.shape[:: -1 if self.transposed else 1])

    def __getitem__(self, span: slice) -> Array:
        """Rows, unpacked by the CF conventions (sections 2.5.1, 8.1). Missing values raise."""
        attrs = self.dataset.attrs
        values: Array = self.dataset[..., span].T if self.transposed else self.dataset[span]
        missing = np.isin(values, _fill_values(self.dataset))
        if _text(self.dataset, "_Unsigned").lower() == b"true":
            values = values.view(values.dtype.str.replace("i", "u"))
        low, high = attrs.get("valid_range", (attrs.get("valid_min"), attrs.get("valid_max")))
        for limit, beyond in ((low, np.less), (high, np.greater)):
            if limit is not None:
                same_type = np.asarray(limit).dtype == self.dataset.dtype
                missing |= beyond(values, np.asarray(limit, values.dtype) if same_type else limit)
        if missing.any():
            raise FormatError(
                f"{self.name} has no value in row {span.start + np.argwhere(missing)[0, 0] + 1}, "
                "but netCDF's fill value or one outside its valid range; drop such rows"
            )
        if "scale_factor" in attrs or "add_offset" in attrs:
            scale, offset = attrs.get("scale_factor", 1), attrs.get("add_offset", 0)
            if (
                values.dtype.kind == "f"
                and (scale, offset) != (1, 0)
                and not _in_netcdf(self.dataset)
            ):
                raise FormatError(
                    f"{self.name} has a scale_factor or an add_offset, but holds floats and is not "
                    "netCDF, so it may be unpacked already; apply the attribute or delete it"
                )
            values = values.astype(np.float64) * scale + offset
        return values


def variables(datasets: Mapping[str, Any]) -> dict[str, Variable]:
    """Wrap the selected datasets of one file.

    MATLAB stores each array with its axes reversed. The rows are then taken to be the longest first
    or last axis that all the arrays share.
    """
    _refuse_grid(datasets)
    shapes = {name: x.shape for name, x in datasets.items() if _from_matlab(name, x)}
    rows = 0
    if shapes:
        lengths = [{n for n in (x[0], x[-1]) if n > 1} or {1} for x in shapes.values()]
        if not (rows := max(set.intersection(*lengths), default=0)):
            sizes = ", ".join(f"{k} is {'x'.join(map(str, x[::-1]))}" for k, x in shapes.items())
            raise FormatError(f"its MATLAB arrays have no number of rows in common: {sizes}")
    return {k: Variable(k, x, k in shapes and x.shape[-1] == rows) for k, x in datasets.items()}


def _refuse_grid(datasets: Mapping[str, Any]) -> None:
    """Refuse variables on a grid, such as T(T), rho(rho) and p(T, rho).

    On a square grid they have the same length, and would be mistaken for rows.
    """
    axes = {k: list(x.attrs.get("_Netcdf4Coordinates", ())) for k, x in datasets.items()}
    across = {axis: name for name, ids in axes.items() for axis in ids[1:] if axis != ids[0]}
    for name, ids in axes.items():
        if ids and (other := across.get(ids[0])):
            raise FormatError(
                f"the rows of {name} are along another netCDF dimension than those of {other}; "
                "flatten the grid, so that each variable has a row for each point"
            )


def _from_matlab(name: str, dataset: Any) -> bool:
    kind = _text(dataset, "MATLAB_class")
    if kind and (not kind.startswith(_MATLAB_NUMBERS) or dataset.attrs.get("MATLAB_empty")):
        raise FormatError(f"{name} is a MATLAB {kind.decode()} that holds no rows of numbers")
    return bool(kind)


def _fill_values(dataset: Any) -> list[Any]:
    """The values that mean "missing". netCDF's default fill value has no attribute."""
    attrs = dataset.attrs
    marks = [attrs[name] for name in ("_FillValue", "missing_value") if name in attrs]
    if _in_netcdf(dataset) and dataset.fillvalue and dataset.dtype.itemsize > 1:
        marks.append(dataset.fillvalue)
    values = [value for mark in marks for value in np.ravel(mark) if isinstance(value, np.number)]
    # A float32 variable may come with a float64 attribute.
    return list(np.array(values, dtype=dataset.dtype if dataset.dtype.kind == "f" else None))


def _in_netcdf(dataset: Any) -> bool:
    return "_NCProperties" in dataset.file.attrs or "DIMENSION_LIST" in dataset.attrs


def _text(dataset: Any, attribute: str) -> bytes:
    value = dataset.attrs.get(attribute, b"")
    return value if isinstance(value, bytes) else str(value).encode()
