"""Replaying a training step on the CPU. A small step spends most of its time in Python and autograd, and a replay
needs neither: it runs the recorded operations again, each into the tensor that it made the first time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.operator_schemas import get_signature_for_torch_op

# "Extending PyTorch" documents this class under this path.
from torch.utils._python_dispatch import TorchDispatchMode

from dabounds.compute.devices import threads_for


@cache
def _schema(operation: Any) -> Any:
    signatures_and_schemas: Any = get_signature_for_torch_op(operation, return_schemas=True)
    return signatures_and_schemas[1][0]


@cache
def _writing_form(operation: Any) -> tuple[Any, list[str]] | None:
    """The form of an operation that writes to given tensors, and its names for them."""

    def inputs(form: Any) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in _schema(form).arguments if not argument.is_out]

    for name in operation.overloadpacket.overloads():
        form = getattr(operation.overloadpacket, name)
        outputs = [argument.name for argument in _schema(form).arguments if argument.is_out]
        # A generated form only copies, and fails where a result is left out.
        if outputs and inputs(form) == inputs(operation) and torch.Tag.generated not in form.tags:
            return form, outputs
    return None


def _tensors(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _recompute(call: Callable[[], Any], results: list[Tensor | None]) -> None:
    for old, new in zip(results, _tensors(call()), strict=True):
        if old is not None:
            old.copy_(new)


def _is_replayable(operation: Any, args: tuple[Any, ...]) -> bool:
    """No value may pass to or from Python, as in a CUDA graph, and no tensor may change its shape."""
    if operation is torch.ops.aten.index.Tensor:
        return all(index is None or index.dtype != torch.bool for index in args[1])
    barred = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.inplace_view
    return operation is not torch.ops.aten.lift_fresh.default and not any(tag in operation.tags for tag in barred)


def _repetition(call: partial[Any], result: Any) -> Callable[[], Any] | None:
    """What brings the ``result`` of a call up to date, if anything is needed."""
    operation: Any = call.func
    # A view follows its base, and a fact about shapes or types stays true.
    if operation.is_view or operation.name() == "aten::_unsafe_view" or isinstance(result, int):
        return None
    if operation.name() in ("aten::_to_copy", "aten::clone"):
        return partial(result.copy_, call.args[0])
    if _schema(operation).is_mutable:
        # Some, such as RReLU's, write into one tensor and return another.
        if result is None or any(result is argument for argument in (*call.args, *call.keywords.values())):
            return call
    elif writing := _writing_form(operation):
        form, names = writing
        return partial(form, *call.args, **call.keywords, **dict(zip(names, _tensors(result), strict=True)))
    return partial(_recompute, call, _tensors(result))


class _Recorder:
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []
        self.most_entries = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _is_replayable(operation, args):
            raise ValueError(f"a training step that calls {operation} cannot be replayed; pass replay=False")
        call = partial(operation, *args, **(kwargs or {}))
        result = call()
        if repetition := _repetition(call, result):
            self.calls.append(repetition)
            sizes = [part.numel() for part in _tensors(result) if part is not None]
            self.most_entries = max([self.most_entries, *sizes])
        return result


class _Recording(_Recorder, TorchDispatchMode):
    """A mode that defined its own method would make torch import its compiler, which takes longer than most fits."""


def recorded_steps(step: Callable[[], None]) -> Iterator[None]:
    """Takes one step for each item. The first sets up the run's records, and the second is recorded."""
    step()
    yield
    with _Recording() as recording:
        step()
    while True:
        yield
        with torch.inference_mode(), threads_for(recording.most_entries):
            for call in recording.calls:
                call()
