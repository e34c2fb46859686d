"""Replaying a training step: as a CUDA graph on a GPU, and as a list of operations on the CPU.

A replay skips Python, so it misses whatever a step reads from Python. A user's code is therefore compared with its
replay, and runs in the ordinary way once the two differ.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from itertools import count

import torch
from torch import Tensor

from dabounds.compute.cuda_graphs import graphed
from dabounds.compute.devices import threads_for
from dabounds.training.loop import Descent
from dabounds.training.recording import recorded_steps

# By then the step has been recorded.
_STEPS_BEFORE_CHECKS = 2
_FIRST_CHECKS = 3
_STEPS_BETWEEN_CHECKS = 50
# Relative to the step's own change.
_TOLERANCE = 1e-7


def replayed(descent: Descent) -> Callable[[], None]:
    """A function of which each call has the effect of one ``descent.step()``."""
    if descent.device.type == "cuda":
        return graphed(descent.step, descent.device)
    return recorded_steps(descent.step).__next__


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]


def _distance(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Of the real numbers. A counter, such as dropout's place in its masks, shows in those that follow from it."""
    pairs = zip(first, second, strict=True)
    norms: list[Tensor] = [(one.detach() - other).norm() for one, other in pairs if one.is_floating_point()]
    return torch.stack(norms).sum()


# A small replay keeps to one thread, and another number of threads would round differently.
@threads_for(0)
def _step_equals_replay(descent: Descent, replay: Callable[[], None]) -> bool:
    """Takes one ordinary step, after trying a replay from the same state and the same random numbers."""
    state = descent.state()
    before = _copies(state)
    with torch.random.fork_rng([]):
        replay()
    after_replay = _copies(state)
    for tensor, earlier in zip(state, before, strict=True):
        tensor.detach().copy_(earlier)
    descent.step()
    # A module that replaces a buffer, and does not write into it, leaves the replay on the old one.
    if any(now is not earlier for now, earlier in zip(descent.state(), state, strict=True)):
        return False
    return bool(_distance(state, after_replay) <= _TOLERANCE * _distance(state, before))


def _checked_steps(descent: Descent) -> Iterator[None]:
    replay = replayed(descent)
    for _ in range(_STEPS_BEFORE_CHECKS):
        replay()
        yield
    for number in count():
        if number >= _FIRST_CHECKS and number % _STEPS_BETWEEN_CHECKS:
            replay()
        elif not _step_equals_replay(descent, replay):
            break
        yield
    warnings.warn("a replayed step differed from an ordinary one, so training goes on without replay", stacklevel=1)
    while True:
        yield
        descent.step()


def replayed_with_checks(descent: Descent) -> Callable[[], None]:
    """As ``replayed``, for a step that runs a user's code on the CPU."""
    return _checked_steps(descent).__next__
