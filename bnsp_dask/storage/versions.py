"""The versions that a result depends on."""

import functools
import hashlib
from importlib.metadata import version
from pathlib import Path

__version__ = version("bnsp-dask")
_LIBRARIES = ("numpy", "scipy", "numba", "dask", "xarray", "zarr")


@functools.cache
def versions() -> dict[str, str]:
    """List our version and the libraries'. Ours has a digest of the source, for checkouts."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_text(encoding="utf-8").encode())
    ours = f"{__version__}+{digest.hexdigest()[:8]}"
    return {"bnsp-dask": ours} | {name: version(name) for name in _LIBRARIES}
