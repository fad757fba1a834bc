"""Limiting BLAS to one thread in our tasks: Dask has the cores, and sums keep one order."""

import contextlib
import threading
from collections.abc import Iterator

import scipy.linalg  # noqa: F401  (the kernels' BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

_controller = ThreadpoolController()
_lock = threading.Lock()
_first_limit = contextlib.ExitStack()
_holders = 0


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread.

    MKL's limit is each thread's own, so every thread sets it. OpenBLAS's is mostly the process's,
    so what the first thread found is restored only by the last one out.
    """
    global _holders
    later_limit = contextlib.ExitStack()
    with _lock:
        limits = later_limit if _holders else _first_limit
        limits.enter_context(_controller.limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            later_limit.close()
            _holders -= 1
            if _holders == 0:
                _first_limit.close()
