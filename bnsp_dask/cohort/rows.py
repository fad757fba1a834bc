"""Reading subjects in batches: once to check them, and once more to store them."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.subjects import Source
from bnsp_dask.storage.location import Location

Found = TypeVar("Found")
ReadLabels = Callable[[str], NDArray[Any]]  # gives a store's coordinate by its name


class Rows(NamedTuple):
    """Reads subjects' rows for a store, and checks that they have not changed since the survey.

    `read` gives each source's digest and its row, for the edges or voxels of a store.
    """

    read: Callable[[Sequence[Source], ReadLabels], Iterable[tuple[str, NDArray[Any]]]]
    digests: dict[str, str]  # by subject, from the check
    rounding: float = 0.0  # how far a row that is computed may differ between machines

    def of(self, sources: Sequence[Source], labels: ReadLabels, out: NDArray[Any]) -> NDArray[Any]:
        """Read each source's row into `out`, and refuse one that has changed."""
        order = _reading_order(sources)
        rows = self.read([sources[at] for at in order], labels)
        for at, (found, row) in zip(order, rows, strict=True):
            if found != self.digests[sources[at].subject]:
                raise BnspError(f"{sources[at]} changed while it was being read. Run again.")
            out[at] = row
        return out


def survey(
    runner: Runner, sources: Sequence[Source], inspect: Callable[[list[Source]], Found], size: int
) -> Iterable[Found]:
    """Inspect the subjects in batches, which come back in any order."""
    ordered = [sources[at] for at in _reading_order(sources)]
    if ordered[0].layer is not None:
        size = 512  # each batch has to open the stack afresh
    if not in_memory(sources):
        runner.require_visible(Location.of(ordered[0].content))
    batches = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    return (
        found for _, found in runner.map("Checking files", inspect, batches, in_memory(sources))
    )


def _reading_order(sources: Sequence[Source]) -> list[int]:
    """The sources' positions by layer, since a compressed stack can only be read forwards."""
    return sorted(range(len(sources)), key=lambda at: sources[at].layer or 0)


def in_memory(sources: Sequence[Source]) -> bool:
    """Whether any source is an object in this process, rather than a file."""
    return any(source.in_memory for source in sources)


def fault_of(source: Source, error: BnspError) -> str:
    """A reader's error as a line that starts with its source, with the options still marked."""
    has_path = not source.in_memory and error.marked.startswith(str(source.content))
    return error.marked if has_path else f"{source} {error.marked}"


def digest(values: NDArray[Any]) -> str:
    """The SHA-256 of an array's bytes."""
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()
