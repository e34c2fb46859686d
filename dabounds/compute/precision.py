"""Keeping float32 products at float32's precision, which every allowance for rounding assumes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dabounds.compute.shared_setting import SharedSetting


@contextmanager
def _highest_matmul_precision() -> Iterator[None]:
    import torch

    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    settings = [backend.fp32_precision for backend in backends]
    # torch has an older, overall setting too. It can be read only while no backend's setting contradicts it.
    for backend in backends:
        backend.fp32_precision = "ieee"
    overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, setting in zip(backends, settings, strict=True):
            # A setting that was inherited stays so.
            backend.fp32_precision = "none"
            if backend.fp32_precision != setting:
                backend.fp32_precision = setting


_SETTING = SharedSetting(_highest_matmul_precision)


@contextmanager
def full_precision() -> Iterator[None]:
    """Turns off TF32, bfloat16 products and autocast meanwhile. It also serves as a decorator."""
    import torch

    with _SETTING, torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
