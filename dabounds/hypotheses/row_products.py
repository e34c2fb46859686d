"""The two products with the rows that a step of a gradient search takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scipy import sparse

from dabounds.compute.arrays import Matrix
from dabounds.compute.devices import to_operand, to_tensor

if TYPE_CHECKING:
    import torch
    from torch import Tensor


class RowProducts:
    """Dense or sparse rows in float32 on a device, each stored in the order in which its products are fastest."""

    def __init__(self, rows: Matrix, device: torch.device) -> None:
        import torch

        if sparse.issparse(rows):
            self._sparse_rows: Tensor | None = to_operand(rows, device, torch.float32)
            self._columns = to_operand(rows.T, device, torch.float32)
        else:
            self._sparse_rows = None
            self._columns = to_tensor(rows, device, torch.float32).T.contiguous()

    def apply(self, weights: Tensor) -> Tensor:
        """``weights @ rows.T`` for stacked weights, as one product."""
        flat = weights.flatten(0, 1)
        product = flat @ self._columns if self._sparse_rows is None else (self._sparse_rows @ flat.T).T.contiguous()
        return product.view(*weights.shape[:2], -1)

    def combine(self, coefficients: Tensor) -> Tensor:
        """``coefficients @ rows`` for stacked coefficients: the backward pass of `apply`."""
        product = (self._columns @ coefficients.flatten(0, 1).T).T
        return product.reshape(*coefficients.shape[:2], -1)
