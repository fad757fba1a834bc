"""How kernels are compiled and cached. Importing a kernel compiles nothing."""

import contextlib
import functools
import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from llvmlite import binding

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would make isnan false; these two flags are all that vectorising needs.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}
_HELPER_OPTIONS = {**_OPTIONS, "no_cfunc_wrapper": True}


def jit(function: Function) -> Function:
    """Compile a function that kernels call."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def inline(function: Function) -> Function:
    """Compile a step of a hot loop into its caller. It may not allocate arrays.

    Without the runtime, numba counts no references, which would cost more than the step.
    """
    return numba.njit(**_HELPER_OPTIONS, forceinline=True, _nrt=False)(function)


def kernel(function: Function) -> Function:
    """Compile an entry point, and cache it on disk. Call it with one signature only."""
    compiled = numba.njit(**_OPTIONS)(function)
    users_folder = numba.config.CACHE_DIR
    root = Path(users_folder or platformdirs.user_cache_dir()) / "bnsp-dask"
    folder = root / _cache_key(Path(inspect.getfile(function)).parent)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    # Left to itself numba would fall back on __pycache__, where a cache goes stale.
    if os.access(folder, os.W_OK):
        numba.config.CACHE_DIR = str(folder)
        try:
            compiled.enable_caching()
        finally:
            numba.config.CACHE_DIR = users_folder
    return compiled


@functools.cache
def _cache_key(kernel_folder: Path) -> str:
    """A digest of numba's version, the processor and the kernels' sources.

    Numba misses edits to helpers in other files, and mixes up unlike hosts on one disk.
    """
    digest = hashlib.sha256(numba.__version__.encode())
    digest.update(binding.get_host_cpu_features().flatten().encode())
    digest.update(binding.get_host_cpu_name().encode())
    for folder in (Path(__file__).parent, kernel_folder):
        for source in sorted(folder.glob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
