"""Work in copies of this process, which have nothing to import. Threads would not serve: small steps hold the GIL."""

from __future__ import annotations

import multiprocessing
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from dabounds.compute.devices import threads_for
from dabounds.compute.workers import thread_count

Result = TypeVar("Result")


def can_fork() -> bool:
    """Whether copies are safe and have a core to run on. macOS's own libraries do not survive a fork."""
    return sys.platform == "linux" and thread_count() > 1 and not multiprocessing.current_process().daemon


def _send(work: Callable[[], Any], receiver: Connection, sender: Connection) -> None:
    # If the parent is killed, sending must fail, and not wait for this process's own end of the pipe.
    receiver.close()
    # The parent reports an interrupt, and meets any error again when it does the work itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(Exception):
        # The connection's own pickler would put tensors in shared memory, which ends with this process.
        sender.send_bytes(pickle.dumps(work()))


def _receive(work: Callable[[], Any], receiver: Connection) -> Any:
    with suppress(EOFError, OSError):
        return pickle.loads(receiver.recv_bytes())
    return work()


@contextmanager
def forked(works: Sequence[Callable[[], Result]]) -> Iterator[list[Callable[[], Result]]]:
    """Starts a process for each piece of work, and gives the functions that wait for the results.

    If a process gives none, its work is done here. No work may use a GPU.
    """
    context = multiprocessing.get_context("fork")
    children = []
    results: list[Callable[[], Result]] = []
    # A copy has none of the pools' threads, and OpenMP would wait for them for ever.
    with threads_for(0), threadpool_limits(1):
        try:
            for work in works:
                receiver, sender = context.Pipe(duplex=False)
                child = context.Process(target=_send, args=(work, receiver, sender))
                with sender, suppress(OSError):
                    child.start()
                    children.append(child)
                results.append(partial(_receive, work, receiver))
            yield results
        finally:
            for child in children:
                child.kill()
                child.join()
