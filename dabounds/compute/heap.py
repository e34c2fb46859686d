"""Keeping freed memory in the process, for a loop that makes and drops the same large arrays at every step."""

import numpy as np

# Just under the most that glibc lets its threshold rise to.
_BLOCK_BYTES = 31 << 20


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, which then clears each page again before its next use.

    Once it has freed a block, it keeps smaller ones: see ``M_MMAP_THRESHOLD`` in mallopt(3). This block is never
    touched, so it costs nothing under any other allocator.
    """
    np.empty(_BLOCK_BYTES, dtype=np.uint8)
