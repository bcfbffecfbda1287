"""The optimiser steps of `steps.py` in torch, for a GPU or for several cores."""

import torch
from torch import Tensor
from torch.nn import functional

from ams.arrays import Array
from ams.errors import InputError
from ams_train.steps import BETA1, BETA2, PERSISTENT, Loss, Variables


class TorchOptimizer:
    """The `Optimizer` in torch. On the CPU it works in place, and on a GPU on copies."""

    def __init__(self, variables: Variables, table: Array, device: str) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError(
                "the training job has gpus_per_task above 0, but torch finds no GPU; install a "
                "build of torch with CUDA or ROCm, or set gpus_per_task to 0"
            )
        self._variables, self._table = variables, torch.from_numpy(table).to(device)
        self._parts = {
            name: [torch.from_numpy(part).to(device) for part in variables.parts[name]]
            for name in PERSISTENT
        }

    def advance(self, order: Array, rates: Array, first_step: int, loss: Loss) -> Array:
        batches = torch.from_numpy(order).to(self._table.device)
        for step, (rows, rate) in enumerate(zip(batches, rates.tolist(), strict=True), first_step):
            gradients, worst = self._differentiate(self._table[rows], loss)
            for layer, gradient in enumerate(gradients):
                self._update(layer, gradient, step, rate)
        return worst.cpu().numpy()

    def update_bases(self) -> None:
        parts, rotations = self._parts, []
        for factor, basis in zip(parts["factors"], parts["bases"], strict=True):
            new = torch.linalg.eigh(factor.double())[1].float()
            rotations.append(new.T @ basis)
            basis.copy_(new)
        for first, left, right in zip(parts["first"], rotations[::2], rotations[1::2], strict=True):
            first.copy_(left @ first @ right.T)

    def synchronize(self) -> None:
        for name, tensors in self._parts.items():
            for part, tensor in zip(self._variables.parts[name], tensors, strict=True):
                if not tensor.is_cpu:
                    torch.from_numpy(part).copy_(tensor)

    def _differentiate(self, batch: Tensor, loss: Loss) -> tuple[tuple[Tensor, ...], Tensor]:
        n_in, n_out = self._variables.widths[0], self._variables.widths[-1]
        weights = [matrix.detach().requires_grad_() for matrix in self._parts["weights"]]
        values = batch[:, :n_in]
        for layer, matrix in enumerate(weights):
            values = torch.addmm(
                matrix[-1], functional.silu(values) if layer else values, matrix[:-1]
            )
        errors = values.detach() - batch[:, n_in : n_in + n_out]
        if loss.quantile:
            slopes, worst = torch.sigmoid(8 * errors) - loss.quantile, errors.new_zeros(len(batch))
        else:
            scales = batch[:, n_in + n_out :]
            worst = (errors * scales).abs().amax(dim=1)
            errors = (errors * scales / loss.knee).clamp(-1e6, 1e6)
            slopes = errors * scales / (errors * errors + 1) ** 0.75
        return torch.autograd.grad(values, weights, slopes), worst

    def _update(self, layer: int, gradient: Tensor, step: int, rate: float) -> None:
        parts, sides = self._parts, slice(2 * layer, 2 * layer + 2)
        (left, right), (u, v) = parts["factors"][sides], parts["bases"][sides]
        if step % 2 == 0:
            left.addmm_(gradient, gradient.T, beta=BETA2)
            right.addmm_(gradient.T, gradient, beta=BETA2)
        rotated = u.T @ gradient @ v
        first = parts["first"][layer].lerp_(rotated, 1 - BETA1)
        second = parts["second"][layer].lerp_(rotated * rotated, 1 - BETA2)
        parts["weights"][layer].addmm_(u @ (first / (second.sqrt() + 1e-12)), v.T, alpha=-rate)
