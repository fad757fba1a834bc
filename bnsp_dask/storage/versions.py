"""The versions that a result depends on."""

import functools
import hashlib
from importlib.metadata import version
from pathlib import Path

_LIBRARIES = ("numpy", "scipy", "numba", "dask", "xarray", "zarr")


@functools.cache
def versions() -> dict[str, str]:
    """Ours ends with a digest of the source, as two checkouts can share one version number."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_text(encoding="utf-8").encode())
    ours = f"{version('bnsp-dask')}+{digest.hexdigest()[:8]}"
    return {"bnsp-dask": ours} | {name: version(name) for name in _LIBRARIES}
