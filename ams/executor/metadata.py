"""Arrays that carry more than their numbers: masks, units and labels."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ams.arrays import Array

PLAIN_ARRAYS = (np.ndarray, np.memmap)


def split_unit(value: Any) -> tuple[Any, Any] | None:
    """The magnitude and the unit of a quantity of astropy, pint or unyt. None for all else."""
    if type(value) in PLAIN_ARRAYS:
        return None
    if isinstance(value, np.ndarray):
        unit = getattr(value, "unit", getattr(value, "units", None))
        return None if unit is None else (np.asarray(value), unit)
    pint = sys.modules.get("pint")
    return (value.magnitude, value.units) if pint and isinstance(value, pint.Quantity) else None


def has_mask_or_unit(field: object) -> bool:
    return type(field) not in PLAIN_ARRAYS and (
        isinstance(field, np.ndarray) and (hasattr(field, "mask") or bool(split_unit(field)))
    )


@dataclass(frozen=True)
class WithUnit:
    """Makes a quantity of astropy or pint from an array."""

    quantity_type: Any
    unit: Any

    @classmethod
    def of(cls, value: Any) -> "tuple[Array, WithUnit] | None":
        """A quantity's array and the way back, if it holds nothing more than that and a unit."""
        if not (quantity := split_unit(value)) or type(quantity[0]) not in PLAIN_ARRAYS:
            return None
        astropy = sys.modules.get("astropy.units")
        if isinstance(value, np.ndarray) and not (astropy and type(value) is astropy.Quantity):
            return None  # a subclass, such as an angle or a masked quantity
        return quantity[0], cls(type(value), quantity[1])

    def __call__(self, values: Array) -> Any:
        if np.ndarray in self.quantity_type.__mro__:  # astropy's, which would copy
            return self.quantity_type(values, self.unit, dtype=values.dtype, copy=False)
        return self.quantity_type(values, self.unit)
