"""Moves answers onto a model's bounds and conservation laws, in torch that TorchScript compiles.

It follows ams/model/constraints.py. `limits` has four rows: rtol, atol, low and high.
"""

import torch
from torch import Tensor, nn

from ams.model.constraints import DEPENDENT, HELD, LEFT_OF_ATOL, LEFT_OF_TERMS, PASSES, UNMET

# The units in the last place that rounding may leave. It matters only without float64.
_ROUNDING = 32


def allowed_error(values: Tensor, limits: Tensor) -> Tensor:
    """The tolerance of each value."""
    return limits[1] + limits[0] * values.abs()


def in_tolerances(errors: Tensor, allowed: Tensor) -> Tensor:
    """For each row, the largest of its errors over what is allowed. NaN counts as none."""
    return torch.nan_to_num(errors.abs() / allowed, nan=0.0).amax(1)


class Projection(nn.Module):
    """Gives the constrained answers, and each row's furthest move of an output, in tolerances."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        rounding = _ROUNDING * torch.finfo(dtype).eps
        self.dependent, self.left_of_terms = max(DEPENDENT, rounding), max(LEFT_OF_TERMS, rounding)
        self.passes, self.held, self.left_of_atol, self.unmet = PASSES, HELD, LEFT_OF_ATOL, UNMET

    def forward(
        self, x: Tensor, predicted: Tensor, limits: Tensor, laws: Tensor
    ) -> tuple[Tensor, Tensor]:
        atol, low, high = limits[1], limits[2], limits[3]
        n_laws, n_out = laws.size(0), predicted.size(1)
        allowed = allowed_error(predicted, limits)
        if n_laws == 0:
            y = predicted.clamp(low, high)
            return y, in_tolerances(y - predicted, allowed)

        of_outputs = laws[:, :n_out]
        from_inputs = x @ laws[:, n_out:-1].t() + laws[:, -1]
        pairs = (of_outputs.unsqueeze(1) * of_outputs).flatten(0, 1).t()  # [outputs, laws * laws]
        y, weights = predicted, allowed.square()
        for _ in range(self.passes):
            inside = y.clamp(low, high)
            weights = torch.where(inside != y, self.held * allowed.square(), weights)
            matrices = (weights @ pairs).view(-1, n_laws, n_laws)
            multipliers = self._solve(matrices, inside @ of_outputs.t() + from_inputs)
            y = inside - weights * (multipliers @ of_outputs)
        y = y.clamp(low, high)
        slack = (self.left_of_terms * y.abs() + self.left_of_atol * atol) @ of_outputs.abs().t()
        broken = ((y @ of_outputs.t() + from_inputs).abs() > slack).any(1)
        return y, in_tolerances(y - predicted, allowed).masked_fill(broken, self.unmet)

    def _solve(self, matrices: Tensor, values: Tensor) -> Tensor:
        """Gauss-Jordan elimination for each row. An unknown that the others settle becomes zero."""
        system = torch.cat([matrices, values.unsqueeze(2)], dim=2)
        for k in range(values.size(1)):
            pivot = system[:, k, k]
            independent = pivot > self.dependent * matrices[:, k, k]
            row = system[:, k] * pivot.reciprocal().masked_fill(~independent, 0).unsqueeze(1)
            system = system - system[:, :, k].unsqueeze(2) * row.unsqueeze(1)
            system[:, k] = row
        return system[:, :, -1]
