"""Exports a native model, with its gate, as TorchScript that the LLNL AMS library loads."""

import io
import math
import warnings

import torch
from torch import Tensor, nn

from ams.model.network import Model
from ams.tensors.network import TorchModel, model_tables

_MARGIN = 1e-3  # around the threshold, so that the library's rounding changes no verdict


class _Gated(nn.Module):
    """A torch module that returns a model's prediction and its score as an uncertainty."""

    tables: list[Tensor]

    def __init__(self, model: Model, threshold: float, columns: int) -> None:
        super().__init__()
        # A loader that reads no metadata takes the input's dtype from the first parameter.
        self.wide = nn.Parameter(torch.zeros(1, dtype=torch.float64), requires_grad=False)
        self.model = TorchModel(model)
        # The 2024 library casts a module's tensors to its own dtype, but not those in a list.
        self.tables = [torch.tensor(table, dtype=torch.float64) for table in model_tables(model)]
        self.calibrated, self.cut = model.threshold is not None, float(model.threshold or 0)
        self.threshold, self.columns, self.margin = float(threshold), columns, _MARGIN

    @torch.jit.export
    def get_ams_info(self) -> dict[str, str]:
        return {"ams_type": "float64", "ams_device": "cpu"}

    @torch.jit.export
    def get_ams_dtype(self) -> torch.dtype:
        return torch.float64

    @torch.jit.export
    def get_ams_device(self) -> torch.device:
        return torch.device("cpu")

    def forward(self, given: Tensor) -> tuple[Tensor, Tensor]:
        x = given.double()
        tables = [table.to(x.device) for table in self.tables]
        values, score, novel, finite = self.model(x, tables)
        values = values.type_as(given)
        usable = finite & ~novel & torch.isfinite(values).all(1)
        if self.calibrated:
            ratio = torch.exp(score - self.cut)
            sure, unsure = ratio.clamp(max=1 - self.margin), ratio.clamp(min=1 + self.margin)
            score = torch.where(score < self.cut, sure, unsure) * self.threshold
        # Never NaN, which the library's `max` rule would accept.
        uncertainty = torch.where(usable, score, math.inf).type_as(given)
        # The 2024 library reads N * n_out numbers from this tensor's memory, whatever its shape.
        # So one column is a view of them all, and no library can misread the file.
        return values, uncertainty.unsqueeze(1).repeat(1, values.size(1))[:, : self.columns]


def encode_torchscript(model: Model, threshold: float, *, per_output: bool) -> bytes:
    """The TorchScript file of a module that returns `(prediction, uncertainty)`.

    There is one uncertainty for each row, or with `per_output` for each output. For a calibrated
    model it is below `threshold` exactly where the native model accepts the row without stored
    neighbours, as in its calibration.
    """
    module = _Gated(model, threshold, model.schema.n_outputs if per_output else 1).eval()
    image = io.BytesIO()
    with warnings.catch_warnings():
        # deprecated, but the only format it loads
        warnings.filterwarnings("ignore", ".*torch.jit.*")
        torch.jit.save(torch.jit.script(module), image)
    return image.getvalue()
