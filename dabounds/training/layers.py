"""Layers for stacked replicas. Inputs are (replicas, rows, features), and each replica has its own randomness."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)
_MASK_OFFSETS = 1 << 15
_FEW_OUTPUTS = 16
_MOST_WEIGHTS = 10**9


def generators(seeds: Sequence[int], purpose: str) -> list[np.random.Generator]:
    """One generator a replica, which depends neither on the other replicas nor on what else was drawn."""
    return [np.random.default_rng([seed, zlib.crc32(purpose.encode())]) for seed in seeds]


class _FewOutputs(torch.autograd.Function):
    """An affine map with its outputs as the rows of each product: a CPU's BLAS is slow on a few columns."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return torch.baddbmm(bias.mT, weight.mT, x.mT).mT

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = context.saved_tensors
        on_x = gradient * weight.mT if weight.shape[2] == 1 else gradient.bmm(weight.mT)
        return on_x, gradient.mT.bmm(x).mT, gradient.sum(dim=1, keepdim=True)


class Linear(nn.Module):
    def __init__(self, n_in: int, n_out: int, rngs: Sequence[np.random.Generator]) -> None:
        super().__init__()
        if (n_weights := len(rngs) * n_in * n_out) > _MOST_WEIGHTS:
            raise ValueError(f"a layer is limited to {_MOST_WEIGHTS:,} weights over all seeds, got {n_weights:,}")
        draws = np.stack([rng.random((n_in + 1, n_out), dtype=np.float32) for rng in rngs])
        initial = (2 * torch.from_numpy(draws) - 1) / n_in**0.5
        # With the strides of their gradients, which then need no copy.
        self.weight = nn.Parameter(initial[:, :-1].clone(memory_format=torch.contiguous_format))
        self.bias = nn.Parameter(initial[:, -1:].clone(memory_format=torch.contiguous_format))

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.bias.shape[2] <= _FEW_OUTPUTS and x.is_cpu):
            return torch.baddbmm(self.bias, x, self.weight)
        # So small a product costs less than its conversion to bfloat16.
        with torch.autocast("cpu", enabled=False):
            outputs: Tensor = _FewOutputs.apply(x.to(self.weight.dtype), self.weight, self.bias)  # type: ignore[no-untyped-call]
        return outputs


class Dropout(nn.Module):
    """Takes each mask as a window on one long mask drawn in advance, since drawing costs more than the layers do."""

    def __init__(self, rate: float, largest_input: int, rngs: Sequence[np.random.Generator]) -> None:
        super().__init__()
        kept = np.stack([rng.random(largest_input + _MASK_OFFSETS, dtype=np.float32) >= rate for rng in rngs])
        self.masks: Tensor
        self.offset: Tensor
        self.following: Tensor
        self.register_buffer("masks", torch.from_numpy(kept).float() / (1 - rate), persistent=False)
        self.register_buffer("offset", torch.zeros(1, dtype=torch.long), persistent=False)
        # A full-period congruential sequence.
        self.register_buffer(
            "following", (torch.arange(_MASK_OFFSETS) * 20077 + 12345) % _MASK_OFFSETS, persistent=False
        )

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        # The offset is a tensor, so that it also moves when the step is replayed.
        self.offset.copy_(self.following.index_select(0, self.offset))
        windows = self.masks.unfold(1, x.shape[1] * x.shape[2], 1).transpose(0, 1)
        # Along the first dimension, torch copies whole slices and not single numbers.
        return x * windows.index_select(0, self.offset).view(x.shape)


def dropout(rate: float, largest_input: int, rngs: Sequence[np.random.Generator]) -> list[nn.Module]:
    return [Dropout(rate, largest_input, rngs)] if rate else []


class Normalise(nn.Module):
    """Scales each row to a mean square of 1, so that features cannot beat the adversary by growing."""

    def forward(self, x: Tensor) -> Tensor:
        width = x.shape[-1:]
        # A CPU's kernel is twice as fast when it is given a scale.
        return nn.functional.layer_norm(x, width, x.new_ones(width))


def replica(stack: Module, index: int) -> Module:
    """One replica of a stack of these layers, on the CPU, without what only training needs.

    It is in float64, which makes a row's label independent of the rows beside it.
    """
    replaced: dict[int, Tensor] = {id(buffer): torch.empty(0) for buffer in stack.buffers()}
    for parameter in stack.parameters():
        own = parameter.detach()[index : index + 1].to("cpu", torch.float64, copy=True)
        replaced[id(parameter)] = nn.Parameter(own, requires_grad=False)
    return copy.deepcopy(stack, replaced).eval()
