"""Pooling before a ReLU gives the same values and gradients as pooling after it, and leaves the ReLU less to do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from torch import nn

_POOLS = nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d

# A sequence of layers, and the position in it of a ReLU that a pool follows.
Place = tuple[nn.Sequential, int]


def relus_before_pools(module: nn.Module) -> list[Place]:
    return [
        (layers, position)
        for layers in module.modules()
        if type(layers) is nn.Sequential
        for position, (first, second) in enumerate(pairwise(layers))
        if type(first) is nn.ReLU and type(second) in _POOLS and not second.return_indices
    ]


def _swap(places: list[Place]) -> None:
    for layers, position in places:
        layers[position], layers[position + 1] = layers[position + 1], layers[position]


@contextmanager
def pooling_first(places: list[Place]) -> Iterator[None]:
    """Only meanwhile, so that a fitted backbone keeps the order that its author gave it."""
    _swap(places)
    try:
        yield
    finally:
        _swap(places)
