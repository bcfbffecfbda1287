"""The back end that runs a native model in torch, for fields on a device."""

import torch
from torch import Tensor

from ams.arrays import Values
from ams.data.rows import Reason
from ams.floats import quiet_floats
from ams.model.network import Model
from ams.tensors.network import TorchModel, model_tables
from ams.tensors.rows import deal, join, judge, widest

_CHUNK_VALUES = 1 << 24  # in the largest intermediate result, for one pass


class TorchBackend:
    """A `Backend` whose fields, verdicts and scores are tensors on one device."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._device, self._dtype = device, widest(device)
        self._model = TorchModel(model, self._dtype).to(device)
        self._tables = [
            torch.tensor(table, dtype=self._dtype, device=device) for table in model_tables(model)
        ]
        n_laws = len(model.constraints.laws) if model.constraints else 0
        widths = [max(layer.weight.shape) for layers in model.members for layer in layers]
        self._step = _CHUNK_VALUES // max(*widths, n_laws * (n_laws + 1))

    def predict(
        self,
        inputs: list[Values],
        outputs: list[Values],
        threshold: float,
        verdicts: Values,
        scores: Values,
        /,
    ) -> int:
        # The model was calibrated in float32, whatever precision the application has asked for.
        with quiet_floats(), torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            for start in range(0, len(verdicts), self._step):
                rows = slice(start, start + self._step)
                verdicts[rows], scores[rows] = self._chunk(
                    join([field[rows] for field in inputs], self._dtype),
                    [field[rows] for field in outputs],
                    threshold,
                )
        return int(torch.count_nonzero(verdicts))

    def _chunk(
        self, inputs: Tensor, outputs: list[Tensor], threshold: float
    ) -> tuple[Tensor, Tensor]:
        values, scores, novel, finite = self._model(inputs, self._tables)
        finite &= deal(torch, values, outputs)
        verdicts = torch.where(novel, Reason.NOVEL.value, judge(torch, finite, scores, threshold))
        return torch.where(inputs.isfinite().all(1), verdicts, Reason.NOT_FINITE.value), scores
