"""Reading subjects in batches: once to check them, and once more to store them."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.remote import is_url
from bnsp_dask.io.subjects import Source, on_this_machine
from bnsp_dask.storage.location import Location

Found = TypeVar("Found")
ReadLabels = Callable[[str], NDArray[Any]]  # gives a store's coordinate by its name
_FETCHED = 16  # files at a time


class Rows(NamedTuple):
    """Reads subjects' rows for a store, and checks that they have not changed since the survey.

    `read` gives each source's digest and its row, for the edges or voxels of a store.
    """

    read: Callable[[Sequence[Source], ReadLabels], Iterable[tuple[str, NDArray[Any]]]]
    digests: dict[str, str]  # by subject, from the check
    rounding: float = 0.0  # how far a row that is computed may differ between machines

    def only(self, sources: Iterable[Source]) -> "Rows":
        """Keep what a task needs for these sources."""
        return self._replace(digests={each.subject: self.digests[each.subject] for each in sources})

    def of(self, sources: Sequence[Source], labels: ReadLabels, out: NDArray[Any]) -> NDArray[Any]:
        """Read each source's row into `out`, and refuse one that has changed."""
        order, labels = _reading_order(sources), functools.cache(labels)
        size = _FETCHED if is_url(sources[0].content) and sources[0].layer is None else len(order)
        for some in (order[start : start + size] for start in range(0, len(order), size)):
            with on_this_machine([sources[at] for at in some]) as local:
                for at, (found, row) in zip(some, self.read(local, labels), strict=True):
                    if found != self.digests[sources[at].subject]:
                        raise BnspError(
                            f"{sources[at]} changed while it was being read. Run again."
                        )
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
    task = functools.partial(read_here, inspect)
    return (found for _, found in runner.map("Checking files", task, batches, in_memory(sources)))


def read_here(read: Callable[[list[Source]], Found], sources: Sequence[Source]) -> Found:
    """Call a reader while the sources' files are on this machine."""
    with on_this_machine(sources) as local:
        return read(local)


def _reading_order(sources: Sequence[Source]) -> list[int]:
    """The sources' positions by layer, since a compressed stack can only be read forwards."""
    return sorted(range(len(sources)), key=lambda at: sources[at].layer or 0)


def in_memory(sources: Sequence[Source]) -> bool:
    """Whether any source is an object in this process, rather than a file."""
    return any(source.in_memory for source in sources)


def fault_of(source: Source, error: BnspError) -> str:
    """A reader's error as a line that starts with its source, with the options still marked."""
    has_path = not source.in_memory and error.marked.startswith(str(source.content))
    if has_path and source.url:
        return error.marked.replace(str(source.content), source.url, 1)
    return error.marked if has_path else f"{source} {error.marked}"


def digest(values: NDArray[Any]) -> str:
    """The SHA-256 of an array's bytes."""
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()
