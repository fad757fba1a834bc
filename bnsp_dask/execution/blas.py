"""Limiting BLAS to one thread in our tasks: Dask has the cores, and sums keep one order."""

import contextlib
import threading
from collections.abc import Iterator

import scipy.linalg  # noqa: F401  (the kernels' BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

_controller = ThreadpoolController()
_lock = threading.Lock()
_restore = contextlib.ExitStack()
_holders = 0


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is the process's, so the last thread out lifts it."""
    global _holders
    with _lock:
        if _holders == 0:
            _restore.enter_context(_controller.limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _restore.close()
