"""Reading all of a store, to find damage before an analysis does."""

import json
from functools import partial

from bnsp_dask.commands import VERIFY
from bnsp_dask.errors import DamagedError, listing
from bnsp_dask.execution.runner import Runner
from bnsp_dask.options import Execution, documented
from bnsp_dask.storage.arrays import METADATA
from bnsp_dask.storage.location import RESTORE, PathLike
from bnsp_dask.storage.metadata import WORK, Document
from bnsp_dask.storage.opening import Published, StoreLike, open_whole

_FILES_TO_A_TASK = 16


@documented(VERIFY)
def verify(
    store: StoreLike,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> dict[str, str]:
    """Read every chunk of a store and all its metadata, and check them.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    dict
        The lines that ``bnsp verify`` prints, by heading.

    Raises
    ------
    BnspError
        If anything is damaged. It names each such variable.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> bnsp.verify("bnsp-demo/voxelwise.zarr")["Verdict"]
    'whole'
    """
    execution, published = VERIFY.check(locals())[Execution], open_whole(store)
    files = [(path, part) for path in published.paths for _, part in published.array(path).files()]
    batches = [files[at : at + _FILES_TO_A_TASK] for at in range(0, len(files), _FILES_TO_A_TASK)]
    with Runner(**execution.model_dump()) as runner:
        runner.require_visible(published.location)
        found = runner.map("Reading", partial(_faults, published), batches, in_process=False)
        faults = {path: fault for _, some in found for path, fault in some.items()}
    # An unfinished update may have written its metadata already. We read only the root's copy.
    if not (published.location / WORK).exists():
        for path, document in published.documents.items():
            if not _is_as_written(published, path, document):
                faults.setdefault(path, f"{path}/{METADATA} is missing, or is not what was written")
    if faults:
        lines = [f"{published.location} is damaged:", *sorted(faults.values()), RESTORE]
        raise DamagedError("\n  ".join(lines))
    verdict = "whole"
    if published.attributes["format_version"] == 1:
        verdict = "readable, but format 1 has no checksums, so an altered chunk may not show"
        if absent := [path for path in published.paths if published.array(path).absent_files()]:
            verdict += f". Chunks of {listing(absent, 30)} are either empty or lost"
    read = f"{len(published.paths)} variables in {len(files):,} files"
    return {"Store": published.location.url, "Read": read, "Verdict": verdict}


def _faults(store: Published, files: list[tuple[str, tuple[slice, ...]]]) -> dict[str, str]:
    faults = {}
    for path, part in files:
        try:
            store.array(path)[part]
        except DamagedError as error:
            faults[path] = str(error).rpartition(" is damaged: ")[2].removesuffix(f". {RESTORE}")
    return faults


def _is_as_written(store: Published, path: str, document: Document) -> bool:
    """Compare a variable's or a group's own metadata, which other readers use, with the root's."""
    below = {
        name.removeprefix(f"{path}/"): each
        for name, each in store.documents.items()
        if name.startswith(f"{path}/")
    }
    if below:
        document = document | {
            "consolidated_metadata": document["consolidated_metadata"] | {"metadata": below}
        }
    try:
        return json.loads(store.location.read(f"{path}/{METADATA}") or "") == document
    except (json.JSONDecodeError, UnicodeDecodeError):
        return False
